#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "references/chain/plan.h"

namespace simmer::fusion {

struct Draw {
  chain::Philox philox;
  std::uint64_t next_offset = 0;
};

/// What the recorder needs to know of the GPUs. Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  /// This thread's stream on the device. Empty if no launch on it may be held.
  virtual std::optional<chain::Stream> stream(c10::Device device) = 0;
  virtual bool is_capturing(chain::Stream stream) const = 0;
  /// Whether it has no work left. On any thread.
  virtual bool is_idle(chain::Stream stream) const = 0;

  /// Whether the tensor is in the device's own memory, which torch's allocator gave to this
  /// process.
  virtual bool owns(const at::Tensor& tensor) const = 0;
  /// As stock allocates an op's result.
  virtual at::Tensor allocate(const TensorSpec& spec, c10::Device device) = 0;
  /// Whether that much more memory would leave the job's peak as it is.
  virtual bool has_room(c10::Device device, std::int64_t bytes) const = 0;

  /// What stock's next dropout of that many elements would take from the device's generator. The
  /// current stream must not be capturing. Empty if the device has no such dropout.
  virtual std::optional<Draw> next_draw(c10::Device device, std::int64_t elements) const = 0;
  /// Sets that generator's offset, if it still is `from`.
  virtual bool move_generator(c10::Device device, std::uint64_t from, std::uint64_t to) = 0;
};

/// Touches CUDA only when it is used. Throws std::runtime_error in a build without CUDA.
std::unique_ptr<Device> make_gpus();

}  // namespace simmer::fusion
