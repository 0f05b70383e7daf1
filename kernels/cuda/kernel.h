#pragma once

#include <c10/core/Device.h>
#include <cuda.h>
#include <vector_types.h>

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "kernels/common/target.h"
#include "kernels/cuda/compiler.h"
#include "references/core/implementation.h"

namespace simmer::kernels {

struct Driver;

/// The assumed target, if there is one, and else the device itself.
Target target_of(c10::Device device);

struct Geometry {
  dim3 grid;
  dim3 block;
  unsigned shared_bytes = 0;
  unsigned cluster = 1;  // blocks along x; above 1 from Hopper on
  /// From Hopper on: it may start beside the kernel before it, and waits with `griddepcontrol`.
  bool starts_early = false;
};

/// A kernel loaded on one device. A handle: the code stays loaded until the process ends.
class Kernel {
 public:
  /// Compiles a source once per process. Empty if that is still to be done and `wait` forbids it.
  /// The device must be the current one. Thread-safe.
  static std::optional<Kernel> load(const KernelSource& source, c10::Device device, Wait wait);

  /// How many blocks of this size one multiprocessor runs at once; at least 1.
  int resident_blocks(int threads) const;

  /// On the current stream. The arguments' types must be exactly the kernel's.
  template <typename... Arguments>
  void launch(const Geometry& geometry, Arguments... arguments) const {
    std::array<void*, sizeof...(Arguments)> pointers{static_cast<void*>(&arguments)...};
    constexpr std::array kSizes{sizeof(Arguments)...};
    launch_packed(geometry, pointers.data(), kSizes);
  }

  /// The context and stream of launch().
  static std::pair<CUcontext, CUstream> current_stream(c10::Device device);
  /// From any thread whose context is the stream's. It calls nothing but the driver.
  CUresult launch_on(CUstream stream, const Geometry& geometry, void** arguments) const noexcept;

  /// Null unless its source has ports.
  std::shared_ptr<const chain::Anchor> anchor;

 private:
  Kernel(const Driver* driver, CUfunction function, c10::DeviceIndex device)
      : driver_(driver), function_(function), device_(device) {}

  void launch_packed(const Geometry& geometry, void** arguments,
                     std::span<const std::size_t> sizes) const;

  const Driver* driver_;  // null, like the function, if it was only compiled
  CUfunction function_;
  c10::DeviceIndex device_;
};

}  // namespace simmer::kernels
