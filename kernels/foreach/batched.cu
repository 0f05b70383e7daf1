// One step of an optimizer on a few tensors of one size; the grid's y chooses among them.
// Variant: Element, FORMULA, kLists, kWidth, kThreads, kUnroll.

#include "kernels/cuda/words.cuh"
#include "kernels/foreach/arguments.cuh"

// Stock's operations in stock's order, so that both round alike.

inline float foreach_add(float x, float, float, float scalar) { return x + scalar; }

inline float foreach_add_list(float x, float y, float, float scalar) { return fmaf(scalar, y, x); }

inline float foreach_mul(float x, float, float, float scalar) { return x * scalar; }

inline float foreach_mul_by_tensor(float x, float, float, float scalar) { return x * scalar; }

inline float foreach_div(float x, float, float, float scalar) { return x / scalar; }

inline float foreach_lerp(float x, float y, float, float scalar) {
  return fabsf(scalar) < 0.5f ? fmaf(scalar, y - x, x) : fmaf(-(y - x), 1.0f - scalar, y);
}

inline float foreach_addcmul(float x, float y, float z, float scalar) {
  return scalar == 1.0f ? fmaf(y, z, x) : fmaf(scalar, y * z, x);
}

inline float foreach_addcdiv(float x, float y, float z, float scalar) {
  return fmaf(scalar, y / z, x);
}

inline float foreach_sqrt(float x, float, float, float) { return sqrtf(x); }

extern "C" __global__ void __launch_bounds__(kThreads)
    foreach_batched(const __grid_constant__ ForeachArguments arguments) {
  const ForeachArguments::Place& place = arguments.places[blockIdx.y];
  const unsigned long long first = 1ULL * blockIdx.x * (kThreads * kUnroll) + threadIdx.x;
  Words<Element, kWidth> inputs[kUnroll][3] = {};
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    const unsigned long long pack = first + i * kThreads;
#pragma unroll
    for (int list = 0; list < kLists; ++list) {
      inputs[i][list].read_or_zeros(static_cast<const Element*>(place.inputs[list]) + pack * kWidth,
                                    pack < arguments.packs);
    }
  }
  const auto* const factor = static_cast<const Element*>(arguments.factor);
  const float scalar = factor != nullptr ? to_float(*factor) : place.scalar;
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    if (const unsigned long long pack = first + i * kThreads; pack < arguments.packs) {
      write<kWidth>(static_cast<Element*>(place.result) + pack * kWidth, [&](int j) {
        return FORMULA(inputs[i][0][j], inputs[i][1][j], inputs[i][2][j], scalar);
      });
    }
  }
}
