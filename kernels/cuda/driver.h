#pragma once

#include <cuda.h>

namespace simmer::kernels {

/// The Driver API, looked up at first use so that Simmer also loads where there is no driver.
struct Driver {
  decltype(&cuGetErrorString) error_string;
  decltype(&cuCtxGetCurrent) current_context;
  decltype(&cuLibraryLoadData) load_library;
  decltype(&cuLibraryGetKernel) find_kernel;
  decltype(&cuKernelGetFunction) load_kernel;
  decltype(&cuOccupancyMaxActiveBlocksPerMultiprocessor) count_resident_blocks;
  decltype(&cuLaunchKernelEx) launch;

  /// Throws without a driver.
  static const Driver& get();

  /// Throws unless `result` is success.
  void check(CUresult result, const char* action) const;
  /// Autograd's threads have no context until their first call into the CUDA runtime.
  void bind_context() const;
};

}  // namespace simmer::kernels
