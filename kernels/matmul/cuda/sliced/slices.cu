// Cuts each element of A and B into three bf16 slices whose sum is exactly 2^16 times the element.
// That factor keeps the last bit of fp32's smallest numbers. A block writes one unit: A's as the
// threads of product.cu hold it in registers, and B's as it lies in their shared memory.

#include "kernels/cuda/wgmma/tiles.cuh"
#include "kernels/cuda/words.cuh"
#include "kernels/matmul/cuda/sliced/arguments.cuh"

constexpr int kThreads = 256;

// Stores eight elements' slices, `gap` bytes apart.
inline void write_slices(char* to, int gap, Pack<float, 8> values) {
#pragma unroll
  for (int slice = 0; slice < 3; ++slice) {
    const Pack<BFloat16, 8> leading = from_float<BFloat16>(values);
    store(reinterpret_cast<BFloat16*>(to + slice * gap), leading);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      values[i] -= to_float(leading[i]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    slice_operands(const __grid_constant__ SlicedProduct product) {
  __shared__ float tile[kLine][kLine + 1];
  const unsigned units_of_a = product.a.batch * product.a.bands * product.steps;
  const bool is_a = blockIdx.x < units_of_a;
  const SlicedOperand& operand = is_a ? product.a : product.b;
  const unsigned unit = is_a ? blockIdx.x : blockIdx.x - units_of_a;
  const int first_term = unit % product.steps * kLine;
  const int first_row = unit / product.steps % operand.bands * kLine;
  const auto& [data, batch_stride, row_stride, term_stride] = operand.matrix;
  const float* const matrix = data + unit / product.steps / operand.bands * batch_stride;

  // Neighbouring threads read neighbouring elements.
  constexpr int kEach = kLine * kLine / kThreads;
  const bool is_along_rows = term_stride == 1;
  const auto row_of = [&](int i) {
    return is_along_rows ? i * (kThreads / kLine) + threadIdx.x / kLine : threadIdx.x % kLine;
  };
  const auto term_of = [&](int i) {
    return is_along_rows ? threadIdx.x % kLine : i * (kThreads / kLine) + threadIdx.x / kLine;
  };
  float values[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int row = first_row + row_of(i);
    const int term = first_term + term_of(i);
    values[i] = row < operand.rows && term < product.terms
                    ? matrix[row * row_stride + term * term_stride]
                    : 0;
  }
  bool is_beyond = false;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    // Below this, no sum of scaled products overflows. A NaN reaches its results by itself.
    is_beyond = is_beyond || fabsf(values[i]) >= 0x1p32f;
    tile[row_of(i)][term_of(i)] = values[i] * 0x1p16f;
  }
  is_beyond = __syncthreads_or(is_beyond);
  if (threadIdx.x == 0) {
    operand.is_beyond[unit] = is_beyond;
  }

  char* const to = operand.units + 1LL * unit * kUnitBytes;
#pragma unroll
  for (int chunk = threadIdx.x; chunk < kLine * kLine / 8; chunk += kThreads) {
    Pack<float, 8> eight;
    if (is_a) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        eight[i] = tile[row_of_sum(i)][chunk / kWarpgroup * 16 + column_of_sum(i)];
      }
      write_slices(to + chunk * 16, kUnitBytes / 3, eight);
    } else {
      const int row = chunk / 8;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        eight[i] = tile[row][chunk % 8 * 8 + i];
      }
      write_slices(to + row / 8 * 3 * 8 * kLineBytes + offset_in_panel(row % 8, chunk % 8 * 8),
                   8 * kLineBytes, eight);
    }
  }
}
