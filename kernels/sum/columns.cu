// Sums down the columns, as for a bias gradient. The output is [matrices, parts, columns].

#include "kernels/cuda/ports.cuh"
#include "kernels/sum/shapes.cuh"

extern "C" __global__ void __launch_bounds__(kBlock)
    sum_columns(const In* input, ColumnSumShape shape, SumOutput output,
                const __grid_constant__ Ports ports) {
  const unsigned strip = blockIdx.x % shape.strips;
  const unsigned output_row = blockIdx.x / shape.strips;
  const unsigned part = output_row % shape.parts;
  const unsigned group = threadIdx.x / shape.lanes;
  const unsigned groups = kBlock / shape.lanes;
  const unsigned strip_width = shape.lanes * kWidth;
  const long long first_column = static_cast<long long>(strip) * strip_width;
  const long long column = first_column + threadIdx.x % shape.lanes * kWidth;
  const long long top = output_row / shape.parts * shape.matrix_stride + column;

  Pack<float, kWidth> sums{};
  const long long band = groups * kRowsInFlight;
  const long long rows = column < shape.columns ? shape.rows : 0;
  for (long long row = part * band + group; row < rows; row += shape.parts * band) {
    Incoming<In, kWidth> incoming[kRowsInFlight] = {};
    Words<In, kWidth> values[kRowsInFlight] = {};
#pragma unroll
    for (int k = 0; k < kRowsInFlight; ++k) {
      if (row + k * groups < rows) {
        incoming[k].read(ports, input, top + (row + k * groups) * shape.row_stride);
      }
    }
#pragma unroll
    for (int k = 0; k < kRowsInFlight; ++k) {
      if (!kHasOpsBefore || row + k * groups < rows) {
        values[k] = incoming[k].finish(ports, true);
      }
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      float sum = values[0][i];
#pragma unroll
      for (int k = 1; k < kRowsInFlight; ++k) {
        sum += values[k][i];
      }
      sums[i] += sum;
    }
  }
  if (part == 0 && group == 0) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (column + i < shape.tail) {
        Incoming<In, 1> incoming;
        incoming.read(ports, input, top + shape.rows * shape.row_stride + i);
        sums[i] += incoming.finish(ports, true)[0];
      }
    }
  }

  __shared__ Pack<float, kWidth> of_thread[kBlock];
  of_thread[threadIdx.x] = sums;
  __syncthreads();
  float* const table = reinterpret_cast<float*>(of_thread);  // [groups, strip_width]
  for (unsigned half = kBlock * kWidth / 2; half >= strip_width; half /= 2) {
    for (unsigned i = threadIdx.x; i < half; i += kBlock) {
      table[i] += table[i + half];
    }
    __syncthreads();
  }
  for (unsigned i = threadIdx.x; i < strip_width && first_column + i < shape.columns; i += kBlock) {
    output.put(output_row * shape.columns + first_column + i, table[i]);
  }
}
