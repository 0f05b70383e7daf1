#pragma once

#include <cuda.h>

namespace simmer::kernels {

/// The Driver API, looked up at first use so that Simmer also loads where there is no driver.
struct Driver {
  /// Makes a context this thread's current one for a while.
  class InContext {
   public:
    InContext(const Driver& driver, CUcontext context);
    ~InContext();
    InContext(const InContext&) = delete;
    InContext& operator=(const InContext&) = delete;

   private:
    const Driver& driver_;
    bool has_pushed_;
  };

  /// Throws without a driver.
  static const Driver& get();

  void check(CUresult result, const char* action) const;
  /// Null if this thread has none.
  CUcontext context() const;
  /// Autograd's threads have no context until their first call into the CUDA runtime.
  CUcontext bind_context() const;

  decltype(&cuGetErrorString) error_string;
  decltype(&cuCtxGetCurrent) current_context;
  decltype(&cuCtxPushCurrent) push_context;
  decltype(&cuCtxPopCurrent) pop_context;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary_context;
  decltype(&cuLibraryLoadData) load_library;
  decltype(&cuLibraryGetKernel) find_kernel;
  decltype(&cuKernelGetFunction) load_kernel;
  decltype(&cuOccupancyMaxActiveBlocksPerMultiprocessor) count_resident_blocks;
  decltype(&cuFuncSetAttribute) set_attribute;
  decltype(&cuLaunchKernelEx) launch;
  decltype(&cuMemsetD8Async) fill;
  decltype(&cuTensorMapEncodeTiled) encode_tensor_map;
  decltype(&cuStreamQuery) query_stream;
  decltype(&cuStreamIsCapturing) capture_status;
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_capture_mode;
  decltype(&cuPointerGetAttributes) pointer_attributes;
};

}  // namespace simmer::kernels
