#pragma once

#include <c10/core/Device.h>
#include <cuda.h>
#include <vector_types.h>

#include <array>
#include <optional>

#include "kernels/common/target.h"
#include "kernels/cuda/compiler.h"
#include "references/core/implementation.h"

namespace simmer::kernels {

/// The assumed target, if there is one, and else the device itself.
Target target_of(c10::Device device);

struct Geometry {
  dim3 grid;
  dim3 block;
  unsigned shared_bytes = 0;
  unsigned cluster = 1;  // blocks along x; above 1 from Hopper on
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
    launch_packed(geometry, pointers.data());
  }

 private:
  Kernel(CUfunction function, c10::DeviceIndex device) : function_(function), device_(device) {}

  void launch_packed(const Geometry& geometry, void** arguments) const;

  CUfunction function_;
  c10::DeviceIndex device_;
};

}  // namespace simmer::kernels
