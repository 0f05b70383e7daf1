#include "kernels/cuda/driver.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <stdexcept>

namespace simmer::kernels {
namespace {

template <typename Function>
void look_up(Function& function, const char* name) {
  constexpr unsigned kApiVersion = 12000;
  void* address = nullptr;
  C10_CUDA_CHECK(
      cudaGetDriverEntryPointByVersion(name, &address, kApiVersion, cudaEnableDefault, nullptr));
  if (address == nullptr) {
    throw std::runtime_error(fmt::format("the CUDA driver lacks {}", name));
  }
  function = reinterpret_cast<Function>(address);
}

}  // namespace

Driver::InContext::InContext(const Driver& driver, CUcontext context)
    : driver_(driver),
      has_pushed_(driver.context() != context && driver.push_context(context) == CUDA_SUCCESS) {}

Driver::InContext::~InContext() {
  if (CUcontext popped = nullptr; has_pushed_) {
    driver_.pop_context(&popped);
  }
}

const Driver& Driver::get() {
  static const Driver driver = [] {
    Driver found{};
    look_up(found.error_string, "cuGetErrorString");
    look_up(found.current_context, "cuCtxGetCurrent");
    look_up(found.push_context, "cuCtxPushCurrent");
    look_up(found.pop_context, "cuCtxPopCurrent");
    look_up(found.retain_primary_context, "cuDevicePrimaryCtxRetain");
    look_up(found.load_library, "cuLibraryLoadData");
    look_up(found.find_kernel, "cuLibraryGetKernel");
    look_up(found.load_kernel, "cuKernelGetFunction");
    look_up(found.count_resident_blocks, "cuOccupancyMaxActiveBlocksPerMultiprocessor");
    look_up(found.set_attribute, "cuFuncSetAttribute");
    look_up(found.launch, "cuLaunchKernelEx");
    look_up(found.fill, "cuMemsetD8Async");
    look_up(found.encode_tensor_map, "cuTensorMapEncodeTiled");
    look_up(found.query_stream, "cuStreamQuery");
    look_up(found.capture_status, "cuStreamIsCapturing");
    look_up(found.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
    look_up(found.pointer_attributes, "cuPointerGetAttributes");
    return found;
  }();
  return driver;
}

void Driver::check(CUresult result, const char* action) const {
  if (result != CUDA_SUCCESS) {
    const char* text = nullptr;
    error_string(result, &text);
    throw std::runtime_error(
        fmt::format("cannot {}: {}", action, text != nullptr ? text : "unknown CUDA error"));
  }
}

CUcontext Driver::context() const {
  CUcontext found = nullptr;
  return current_context(&found) == CUDA_SUCCESS ? found : nullptr;
}

CUcontext Driver::bind_context() const {
  if (CUcontext bound = context()) {
    return bound;
  }
  C10_CUDA_CHECK(cudaSetDevice(c10::cuda::current_device()));
  return context();
}

}  // namespace simmer::kernels
