// Adds up the workers' shares of the parameters' gradients, which are [count, taps + 1, channels].
// Variant: Element.

// A block is a square of threads, for 32 channels of one tap or of the bias. Either result may be
// null.
extern "C" __global__ void __launch_bounds__(kWarp* kWarp)
    stencil_totals(const float* __restrict__ shares, Element* of_weight, Element* of_bias,
                   unsigned count, unsigned channels) {
  __shared__ double of_thread[kWarp][kWarp];
  const unsigned taps = gridDim.y - 1;
  const unsigned slot = blockIdx.y;
  const unsigned channel = blockIdx.x * kWarp + threadIdx.x;
  const bool is_wanted = (slot < taps ? of_weight : of_bias) != nullptr && channel < channels;
  double sum = 0;
#pragma unroll 8
  for (unsigned share = threadIdx.y; share < (is_wanted ? count : 0); share += kWarp) {
    sum += shares[(1LL * share * gridDim.y + slot) * channels + channel];
  }
  of_thread[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (is_wanted && threadIdx.y == 0) {
    for (int other = 1; other < kWarp; ++other) {
      sum += of_thread[other][threadIdx.x];
    }
    (slot < taps ? of_weight[channel * taps + slot] : of_bias[channel]) = from_float<Element>(sum);
  }
}
