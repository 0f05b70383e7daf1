#include "references/core/memory.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

#ifndef SIMMER_CPU_ONLY
#include <c10/cuda/CUDACachingAllocator.h>
#endif

namespace simmer {
namespace {

c10::Allocator* allocator_of([[maybe_unused]] c10::Device device) {
#ifndef SIMMER_CPU_ONLY
  if (device.is_cuda()) {
    return c10::cuda::CUDACachingAllocator::get();
  }
#endif
  return c10::GetCPUAllocator();
}

}  // namespace

at::Tensor TorchMemory::output(const TensorSpec& spec) {
  const c10::DispatchKeySet keys(device_.is_cuda() ? c10::DispatchKey::CUDA
                                                   : c10::DispatchKey::CPU);
  return at::detail::empty_strided_generic(spec.sizes, spec.strides, allocator_of(device_), keys,
                                           spec.dtype);
}

c10::DataPtr TorchMemory::scratch(std::int64_t bytes) {
  return allocator_of(device_)->allocate(bytes);
}

}  // namespace simmer
