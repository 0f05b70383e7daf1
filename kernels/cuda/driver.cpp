#include "kernels/cuda/driver.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace simmer::kernels {
namespace {

template <typename Function>
void look_up(Function& function, const char* name) {
  constexpr unsigned kApiVersion = 12000;
  void* address = nullptr;
  C10_CUDA_CHECK(
      cudaGetDriverEntryPointByVersion(name, &address, kApiVersion, cudaEnableDefault, nullptr));
  if (address == nullptr) {
    throw std::runtime_error(std::string("the CUDA driver lacks ") + name);
  }
  function = reinterpret_cast<Function>(address);
}

}  // namespace

const Driver& Driver::get() {
  static const Driver driver = [] {
    Driver found{};
    look_up(found.error_string, "cuGetErrorString");
    look_up(found.current_context, "cuCtxGetCurrent");
    look_up(found.load_library, "cuLibraryLoadData");
    look_up(found.find_kernel, "cuLibraryGetKernel");
    look_up(found.load_kernel, "cuKernelGetFunction");
    look_up(found.count_resident_blocks, "cuOccupancyMaxActiveBlocksPerMultiprocessor");
    look_up(found.launch, "cuLaunchKernelEx");
    return found;
  }();
  return driver;
}

void Driver::check(CUresult result, const char* action) const {
  if (result != CUDA_SUCCESS) {
    const char* text = nullptr;
    error_string(result, &text);
    throw std::runtime_error(std::string("cannot ") + action + ": " +
                             (text != nullptr ? text : "unknown CUDA error"));
  }
}

void Driver::bind_context() const {
  CUcontext context = nullptr;
  if (current_context(&context) != CUDA_SUCCESS || context == nullptr) {
    C10_CUDA_CHECK(cudaSetDevice(c10::cuda::current_device()));
  }
}

}  // namespace simmer::kernels
