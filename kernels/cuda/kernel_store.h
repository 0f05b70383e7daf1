#pragma once

#include <memory>
#include <string>
#include <utility>

#include "kernels/cuda/compiler.h"

namespace simmer::kernels {

/// Bytes that outlive the process, by name. Thread-safe, and never throws for a failed file.
class BlobStore {
 public:
  virtual ~BlobStore() = default;

  /// Empty if there is none, or if it cannot be read.
  virtual std::string read(const std::string& name) = 0;
  /// Replaces the blob whole. False if it was not kept.
  virtual bool write(const std::string& name, const std::string& bytes) = 0;
};

/// Keeps compiled kernels, so that a second run need not compile. Thread-safe. Trouble with the
/// blobs only costs a compilation.
class KernelStore {
 public:
  /// Set it before any kernel is loaded. By default it keeps nothing.
  static KernelStore& in_use();

  KernelStore() = default;
  KernelStore(std::shared_ptr<BlobStore> blobs, bool may_write)
      : blobs_(std::move(blobs)), may_write_(may_write) {}

  /// As compile() does.
  std::string get(const KernelSource& source, int capability) const;

  /// How many kernels this process has compiled and failed to keep.
  static int unkept();

 private:
  std::shared_ptr<BlobStore> blobs_;
  bool may_write_ = false;
};

}  // namespace simmer::kernels
