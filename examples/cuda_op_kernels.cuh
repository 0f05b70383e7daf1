#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

void softsign_forward(const float* x, float scale, float* out, std::int64_t count,
                      cudaStream_t stream);
void softsign_backward(const float* grad, const float* x, float scale, float* dx,
                       std::int64_t count, cudaStream_t stream);
