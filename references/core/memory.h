#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Allocator.h>

#include <cstdint>

#include "references/core/tensor_spec.h"

namespace simmer {

namespace chain {
class Host;
}  // namespace chain

/// Where a plan gets its memory, so that a trial can poison and fence it. Both methods throw
/// c10::OutOfMemoryError, and return fully aligned memory for use on the current stream.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual at::Tensor output(const TensorSpec& spec) = 0;
  /// May be released as soon as the work that uses it is enqueued.
  virtual c10::DataPtr scratch(std::int64_t bytes) = 0;

  /// Who may join the plan's launches with those of other ops, if anyone.
  chain::Host* host = nullptr;
};

/// PyTorch's own allocator. The device must be the current one.
class TorchMemory final : public Memory {
 public:
  explicit TorchMemory(c10::Device device) : device_(device) {}

  at::Tensor output(const TensorSpec& spec) override;
  c10::DataPtr scratch(std::int64_t bytes) override;

 private:
  c10::Device device_;
};

}  // namespace simmer
