// RMS norm of x + addend, which also writes that sum.
//
// More variants: Weight, Addend and Converted, the types of those and of the output; kAdds.

#include "kernels/layer_norm/cuda/row.cuh"

// `length` counts packs. The weight may be null.
extern "C" __global__ void __launch_bounds__(kThreads)
    add_rms_norm_forward(const Elements* __restrict__ x,
                         const Pack<Weight, kWidth>* __restrict__ weight,
                         const Pack<Addend, kWidth>* __restrict__ addend,
                         Pack<Converted, kWidth>* __restrict__ out, Elements* __restrict__ sum,
                         float* __restrict__ rstds, long long rows, int length, float eps) {
  // Threads past the last row repeat it, since all must take part in the reduction.
  const long long own_row = 1LL * blockIdx.x * kRowsPerBlock + threadIdx.x / kRowThreads;
  const long long start = min(own_row, rows - 1) * length;

  Floats values[kPacks];
  Floats added[kPacks];
#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    values[k] = load_pack(x + start, k, length);
    if constexpr (kAdds) {
      added[k] = load_pack(addend + start, k, length);
    }
  }

  float squares = 0;
#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    float of_pack = 0;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      if constexpr (kAdds) {
        values[k][j] = to_float(from_float<T>(values[k][j] + added[k][j]));
      }
      of_pack += values[k][j] * values[k][j];
    }
    squares += of_pack;
    if (kAdds && own_row < rows && is_in_row(k, length)) {
      sum[start + position(k)] = from_float<T>(values[k]);
    }
  }
  const float count = length * kWidth;
  const float rstd = 1 / sqrtf(reduce<kRowThreads>(squares, Add()) / count + eps);

  if (own_row < rows && position(0) == 0) {
    rstds[own_row] = rstd;
  }
#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    if (own_row < rows && is_in_row(k, length)) {
      Floats result = load_parameter(weight, k, length, 1);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        result[j] *= values[k][j] * rstd;
      }
      out[start + position(k)] = from_float<Converted>(result);
    }
  }
}
