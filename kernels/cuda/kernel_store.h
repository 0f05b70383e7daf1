#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <string>

#include "kernels/cuda/compiler.h"

namespace simmer::kernels {

/// Keeps compiled kernels on disk, so that a second run need not compile. Thread-safe, and any
/// number of processes may share a folder. Trouble with it only costs a compilation.
///
/// Kernels are executable code, so a folder that anyone but this user can write to is not used.
class KernelStore {
 public:
  /// Set it before any kernel is loaded. By default it keeps nothing.
  static KernelStore& in_use();

  /// This user's, in the writable cache. Keeps nothing if `cache` is empty.
  static KernelStore within(const std::filesystem::path& cache, bool may_write);

  KernelStore() = default;
  KernelStore(std::filesystem::path folder, bool may_write)
      : folder_(std::move(folder)), may_write_(may_write) {}

  /// As compile() does.
  std::string get(const KernelSource& source, int capability) const;

  const std::filesystem::path& folder() const { return folder_; }
  /// How many kernels this process has compiled and failed to keep.
  static int unkept();

 private:
  bool is_private() const;
  bool keep(const std::filesystem::path& file, const std::string& cubin) const;

  std::filesystem::path folder_;
  bool may_write_ = false;
  std::shared_ptr<std::atomic<bool>> has_hung_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace simmer::kernels
