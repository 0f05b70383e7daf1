// What the backward kernels share.

#pragma once

#include "kernels/layer_norm/row.cuh"

// Adds the shares of the block's rows, and writes them as one row.
inline void write_shares(const Floats (&shares)[kPacks], Floats* to, int length) {
  __shared__ Floats of_thread[kThreads];
#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    Floats sum = shares[k];
    if constexpr (kRowsPerBlock > 1) {
      __syncthreads();
      of_thread[threadIdx.x] = sum;
      __syncthreads();
    }
    if (threadIdx.x < kRowThreads && is_in_row(k, length)) {
      for (int other = 1; other < kRowsPerBlock; ++other) {
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          sum[j] += of_thread[other * kRowThreads + threadIdx.x][j];
        }
      }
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
