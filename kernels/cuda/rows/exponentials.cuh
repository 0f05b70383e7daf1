// The sum of a row's exponentials in one pass, for results in fp32 if kPrecise and else in 16 bits.

#pragma once

#include "kernels/cuda/rows/row.cuh"

// The error of a row's sum is in every one of its results, so for fp32 the threads add in fp64.
template <bool kWide>
struct SumOf {
  using Type = float;
};
template <>
struct SumOf<true> {
  using Type = double;
};
using Sum = SumOf<kPrecise != 0>::Type;

inline float exponential(float value) {
  if constexpr (kPrecise) {
    return expf(value);
  } else {
    constexpr float kLog2E = 1.44269504f;
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value * kLog2E));
    return result;
  }
}

struct Exponentials {
  // Finite, so that masked elements add zero and not NaN. A row that is all masked sums to zero.
  float max = -3.402823466e38f;
  Sum sum = 0;  // of exp(element - max)

  void raise_to(float higher) {
    sum *= exponential(max - higher);
    max = higher;
  }

  template <typename T>
  void add(const Row& row, int tile, Tile<T>& values) {
    float higher = max;
    row.for_elements(tile, [&](auto slot, int i, int) { higher = fmaxf(higher, values[slot][i]); });
    raise_to(higher);
    sum += row.sum(tile, [&](auto slot, int i, int) { return exponential(values[slot][i] - max); });
  }

  // With those of kCount neighbouring threads.
  template <int kCount>
  void merge() {
    if constexpr (kCount > 1) {
      raise_to(reduce<kCount>(max, Max()));
      sum = add_up<kCount>(sum);
    }
  }
};
