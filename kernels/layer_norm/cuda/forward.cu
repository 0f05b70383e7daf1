// Layer and RMS norm. The variance is taken about the mean, in a second pass over the registers.

#include "kernels/layer_norm/cuda/row.cuh"

// `length` counts packs. Weight and bias may be null.
extern "C" __global__ void __launch_bounds__(kThreads)
    layer_norm_forward(const Elements* __restrict__ x, const Elements* __restrict__ weight,
                       const Elements* __restrict__ bias, Elements* __restrict__ out,
                       float* __restrict__ means, float* __restrict__ rstds, long long rows,
                       int length, float eps, const __grid_constant__ Ports ports) {
  // Threads past the last row repeat it, since all must take part in the reductions.
  const long long own_row = 1LL * blockIdx.x * kRowsPerBlock + threadIdx.x / kRowThreads;
  const long long row = min(own_row, rows - 1);
  const float count = length * kWidth;

  Floats values[kPacks];
  IncomingRow incoming(ports, x, row, length);
  prefetch_row<Outgoing<T, kWidth>>(ports, row, length);
  incoming.finish(values, own_row < rows);

  float mean = 0;
  if constexpr (kCentred) {
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      float sum = 0;
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        sum += values[k][j];
      }
      mean += sum;
    }
    mean = reduce<kRowThreads>(mean, Add()) / count;
  }

  float2 sums{};
#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    float squares = 0;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      values[k][j] -= is_in_row(k, length) ? mean : 0;
      sums.x += kCentred ? values[k][j] : 0;
      squares += values[k][j] * values[k][j];
    }
    sums.y += squares;
  }
  sums = reduce<kRowThreads>(sums, AddPairs());
  float variance = sums.y / count;

  // Far from zero the deviations are exact, and their mean is what rounding took from the row's.
  // Near zero it would be only their own rounding error.
  float correction = 0;
  if (kCentred && mean * mean > variance) {
    correction = sums.x / count;
    variance = fmaxf(variance - correction * correction, 0);
  }
  const float rstd = 1 / sqrtf(variance + eps);

  if (own_row >= rows) {
    return;
  }
  if (position(0) == 0) {
    if constexpr (kCentred) {
      means[row] = mean + correction;
    }
    rstds[row] = rstd;
  }
  write_row(ports, out, row, length, [&](int k) {
    const Floats scale = load_parameter(weight, k, length, 1);
    Floats result = load_parameter(bias, k, length, -0.0f);
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      result[j] += (values[k][j] - correction) * rstd * scale[j];
    }
    return result;
  });
}
