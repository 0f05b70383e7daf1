// What the backward kernels share.

#pragma once

#include "kernels/layer_norm/cuda/row.cuh"

// Adds the shares of the block's rows, and writes them as one row.
inline void write_shares(const Floats (&shares)[kPacks], Floats* to, int length) {
  __shared__ Floats of_thread[kThreads];
#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    Floats sum = shares[k];
    // In pairs: with many rows to a block, one chain would round more than stock does.
#pragma unroll
    for (int half = kThreads / 2; half >= kRowThreads; half /= 2) {
      __syncthreads();
      of_thread[threadIdx.x] = sum;
      __syncthreads();
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        sum[j] += of_thread[threadIdx.x ^ half][j];
      }
    }
    if (threadIdx.x < kRowThreads && is_in_row(k, length)) {
      to[position(k)] = sum;
    }
  }
}

// Keeps the memory busy while the block reduces and writes, without taking registers.
template <typename Packed>
void prefetch(const Packed* row, int length) {
  constexpr int kPacksPerLine = 128 / sizeof(Packed);
#pragma unroll
  for (int k = 0; k * kPacksPerLine < kPacks; ++k) {
    if (position(k) * kPacksPerLine < length) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(row + position(k) * kPacksPerLine));
    }
  }
}
