#include "runtime/kernel_folder.h"

#include <system_error>
#include <utility>

#include "cache/io/atomic_file.h"
#include "cache/io/file_names.h"
#include "references/support/blocked_signals.h"

namespace simmer::runtime {
namespace {

/// Any thread of the job may call it, and each call to the file system starts a thread.
class KernelFolder final : public kernels::BlobStore {
 public:
  KernelFolder(std::filesystem::path folder, std::shared_ptr<cache::FileSystem> files)
      : folder_(std::move(folder)), files_(std::move(files)) {}

  std::string read(const std::string& name) override try {
    const BlockedSignals blocked;
    std::string bytes;
    if (files_->is_private(folder_, /*may_create=*/false)) {
      files_->read(folder_ / name, 0, [&](std::string_view chunk) {
        bytes += chunk;
        return true;
      });
    }
    return bytes;
  } catch (const std::system_error&) {
    return {};
  }

  bool write(const std::string& name, const std::string& bytes) override try {
    const BlockedSignals blocked;
    if (!files_->is_private(folder_, /*may_create=*/true)) {
      return false;
    }
    cache::AtomicFile file(*files_, folder_ / name);
    file.add(bytes);
    file.publish();
    return true;
  } catch (const std::system_error&) {
    return false;
  }

 private:
  std::filesystem::path folder_;
  std::shared_ptr<cache::FileSystem> files_;
};

}  // namespace

kernels::KernelStore kernel_store_in(const std::filesystem::path& cache, bool may_write,
                                     std::shared_ptr<cache::FileSystem> files) {
  if (cache.empty()) {
    return {};
  }
  return {std::make_shared<KernelFolder>(cache::kernel_folder(cache), std::move(files)), may_write};
}

}  // namespace simmer::runtime
