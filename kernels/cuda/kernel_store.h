#pragma once

#include <filesystem>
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

  KernelStore() = default;
  KernelStore(std::filesystem::path folder, bool may_write)
      : folder_(std::move(folder)), may_write_(may_write) {}

  /// As compile() does.
  std::string get(const KernelSource& source, int capability) const;

 private:
  bool is_private() const;
  void keep(const std::filesystem::path& file, const std::string& cubin) const;

  std::filesystem::path folder_;
  bool may_write_ = false;
};

}  // namespace simmer::kernels
