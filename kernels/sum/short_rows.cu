// Sums of short rows, in stock's order as kernels/chain/rows.cuh describes it. Stock has a whole
// warp wait for one row. Here kLanes threads share a row, and read kUnroll rows before they add.

#include "kernels/sum/shapes.cuh"

constexpr int kWidth = 16 / sizeof(In);
constexpr int kSteps = (kColumns + kLanes * kWidth - 1) / (kLanes * kWidth);
constexpr int kTeams = kBlock / kLanes;

// `sums` has the running sums of one of stock's threads, or one each of kWidth neighbouring ones.
float finish(Pack<float, kWidth> sums) {
  if constexpr (kIsVectorized) {
#pragma unroll
    for (int i = 1; i < kWidth; ++i) {
      sums[0] += sums[i];
    }
    return reduce<kLanes>(sums[0], Add());
  } else {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      sums[i] = reduce<kLanes>(sums[i], Add());
    }
#pragma unroll
    for (int half = kWidth / 2; half > 0; half /= 2) {
#pragma unroll
      for (int i = 0; i < half; ++i) {
        sums[i] += sums[i + half];
      }
    }
    return sums[0];
  }
}

extern "C" __global__ void __launch_bounds__(kBlock)
    sum_short_rows(const In* input, unsigned rows, unsigned row_stride, float factor,
                   SumOutput output) {
  const unsigned lane = threadIdx.x % kLanes;
  const unsigned first = blockIdx.x * (kTeams * kUnroll) + threadIdx.x / kLanes;

  Pack<In, kWidth> packs[kUnroll][kSteps] = {};
#pragma unroll
  for (int k = 0; k < kUnroll; ++k) {
    const In* const row = input + min(first + k * kTeams, rows - 1) * row_stride;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (const unsigned column = (step * kLanes + lane) * kWidth; column < kColumns) {
        packs[k][step] = load<kWidth>(row + column);
      }
    }
  }

  // Each of the first lanes keeps one row's sum, so that all are stored at once.
  static_assert(kUnroll <= kLanes);
  float kept = 0;
#pragma unroll
  for (int k = 0; k < kUnroll; ++k) {
    Pack<float, kWidth> sums{};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        sums[i] += to_float(packs[k][step][i]);
      }
    }
    const float sum = finish(sums);
    kept = lane == k ? sum : kept;
  }
  if (const unsigned row = first + lane * kTeams; lane < kUnroll && row < rows) {
    output.put(row, kept * factor);
  }
}
