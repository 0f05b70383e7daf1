#include "kernels/cuda/kernel_store.h"

#include <c10/util/hash.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <future>
#include <random>
#include <sstream>
#include <thread>

#include "references/support/blocked_signals.h"

namespace simmer::kernels {
namespace {

std::atomic<int> unkept_kernels = 0;

std::string digest(const std::string& bytes) { return c10::sha1(bytes).str(); }

std::string name_of(const KernelSource& source, int capability) {
  // The hash covers device.cuh and the compiler's options.
  std::string identity = source_hash(__FILE__) + compiler_version() + " sm_" +
                         std::to_string(capability) + source.entry + source.prelude +
                         source.file.text;
  for (const SourceFile& header : source.headers()) {
    identity += header.text;
  }
  return digest(identity);
}

/// A file is a line with the digest of the code, and then the code. Empty unless they agree.
std::string read(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string expected;
  std::ostringstream cubin;
  std::getline(file, expected);
  cubin << file.rdbuf();
  return digest(cubin.str()) == expected ? cubin.str() : "";
}

/// Runs `work`, which must own all that it uses, on a thread that is left behind if the file system
/// hangs. The result is empty then, and from then on.
template <typename Work>
auto unless_hung(std::atomic<bool>& has_hung, Work work) -> decltype(work()) {
  if (has_hung) {
    return {};
  }
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  {
    const BlockedSignals blocked;
    std::thread(std::move(task)).detach();
  }
  if (result.wait_for(std::chrono::seconds(10)) == std::future_status::ready) {
    return result.get();
  }
  has_hung = true;
  return {};
}

}  // namespace

KernelStore& KernelStore::in_use() {
  static auto* const store = new KernelStore;
  return *store;
}

KernelStore KernelStore::within(const std::filesystem::path& cache, bool may_write) {
  return cache.empty() ? KernelStore()
                       : KernelStore(cache / ("kernels-" + std::to_string(geteuid())), may_write);
}

bool KernelStore::is_private() const {
  struct stat status{};
  return stat(folder_.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool KernelStore::keep(const std::filesystem::path& file, const std::string& cubin) const {
  std::error_code ignored;
  std::filesystem::create_directories(folder_.parent_path(), ignored);
  mkdir(folder_.c_str(), S_IRWXU);
  if (!is_private()) {
    return false;
  }
  const auto draft = folder_ / ("draft-" + std::to_string(std::random_device{}()));
  if ((std::ofstream(draft, std::ios::binary) << digest(cubin) << '\n' << cubin).flush()) {
    std::filesystem::rename(draft, file, ignored);
  }
  std::filesystem::remove(draft, ignored);
  return std::filesystem::exists(file, ignored);
}

int KernelStore::unkept() { return unkept_kernels; }

std::string KernelStore::get(const KernelSource& source, int capability) const {
  const auto file = folder_ / name_of(source, capability);
  std::string cubin =
      unless_hung(*has_hung_, [*this, file] { return is_private() ? read(file) : std::string(); });
  if (cubin.empty()) {
    cubin = compile(source, capability);
    if (may_write_ && !unless_hung(*has_hung_, [=, *this] { return keep(file, cubin); })) {
      ++unkept_kernels;
    }
  }
  return cubin;
}

}  // namespace simmer::kernels
