// Adds up the blocks' shares of the parameters' gradients. Variant: T.

// A block is a square of threads, and the grid's y chooses between weight and bias. Either may be
// null.
extern "C" __global__ void __launch_bounds__(kWarp* kWarp)
    layer_norm_column_sums(const float* __restrict__ shares, T* of_weight, T* of_bias, int count,
                           int columns) {
  __shared__ double of_thread[kWarp][kWarp];
  T* const out = blockIdx.y == 0 ? of_weight : of_bias;
  const int column = blockIdx.x * kWarp + threadIdx.x;
  const bool is_wanted = out != nullptr && column < columns;
  double sum = 0;
#pragma unroll 8
  for (int share = threadIdx.y; share < (is_wanted ? count : 0); share += kWarp) {
    sum += shares[(1LL * share * gridDim.y + blockIdx.y) * columns + column];
  }
  of_thread[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (is_wanted && threadIdx.y == 0) {
    for (int other = 1; other < kWarp; ++other) {
      sum += of_thread[other][threadIdx.x];
    }
    out[column] = from_float<T>(sum);
  }
}
