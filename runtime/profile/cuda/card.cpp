#include "runtime/profile/card.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

namespace simmer::profile {
namespace {

/// Of one multiprocessor, without sparsity.
struct FlopsPerCycle {
  double fp32 = 0;
  double tensor = 0;
};

/// The other architectures have cards whose tensor cores run at different rates.
FlopsPerCycle flops_per_cycle(int architecture) {
  switch (architecture) {
    case 70:
      return {128, 1024};
    case 80:
      return {128, 2048};
    case 90:
      return {256, 4096};
    case 100:
    case 103:
      return {256, 8192};
    default:
      return {architecture > 80 ? 256.0 : 128.0, 0};
  }
}

}  // namespace

std::optional<Card> gpu_in_use() {
  const auto index =
      c10::cuda::device_count() > 0 ? c10::cuda::getDeviceIndexWithPrimaryContext() : std::nullopt;
  if (!index) {
    return std::nullopt;
  }
  const auto megahertz = [&](cudaDeviceAttr clock) {
    int kilohertz = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&kilohertz, clock, *index));
    return kilohertz * 1e-3;
  };
  const cudaDeviceProp& gpu = *at::cuda::getDeviceProperties(*index);
  const double cycles_per_us = megahertz(cudaDevAttrClockRate) * gpu.multiProcessorCount;
  const FlopsPerCycle rates = flops_per_cycle((gpu.major * 10) + gpu.minor);
  return Card{.device = {c10::kCUDA, *index},
              .name = gpu.name,
              .bytes_per_us = 2 * megahertz(cudaDevAttrMemoryClockRate) * gpu.memoryBusWidth / 8,
              .fp32_flops_per_us = rates.fp32 * cycles_per_us,
              .tensor_flops_per_us = rates.tensor * cycles_per_us};
}

bool drain_gpu(c10::Device device) {
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device.index());
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &capture));
  if (capture != cudaStreamCaptureStatusNone) {
    return false;
  }
  // Not torch's own call, which warns or raises in a job that has asked to hear of each wait.
  C10_CUDA_CHECK(cudaStreamSynchronize(stream));
  return true;
}

}  // namespace simmer::profile
