// The kernels of cuda_op.cpp. They include nothing of torch's, so nvcc is quick.

#include "cuda_op_kernels.cuh"

namespace {

constexpr int kThreads = 256;

unsigned blocks_for(std::int64_t count) { return (count + kThreads - 1) / kThreads; }

__device__ std::int64_t position() { return (std::int64_t{blockIdx.x} * kThreads) + threadIdx.x; }

__global__ void forward(const float* x, float scale, float* out, std::int64_t count) {
  if (const std::int64_t i = position(); i < count) {
    out[i] = scale * x[i] / (1 + fabsf(x[i]));
  }
}

__global__ void backward(const float* grad, const float* x, float scale, float* dx,
                         std::int64_t count) {
  if (const std::int64_t i = position(); i < count) {
    const float divisor = 1 + fabsf(x[i]);
    dx[i] = scale * grad[i] / (divisor * divisor);
  }
}

}  // namespace

void softsign_forward(const float* x, float scale, float* out, std::int64_t count,
                      cudaStream_t stream) {
  forward<<<blocks_for(count), kThreads, 0, stream>>>(x, scale, out, count);
}

void softsign_backward(const float* grad, const float* x, float scale, float* dx,
                       std::int64_t count, cudaStream_t stream) {
  backward<<<blocks_for(count), kThreads, 0, stream>>>(grad, x, scale, dx, count);
}
