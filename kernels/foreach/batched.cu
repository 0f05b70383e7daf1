// One step of an optimizer on a few tensors of one size; the grid's y chooses among them.
// Variant: Element, FORMULA, kLists, kWidth, kThreads, kUnroll.

#include "kernels/cuda/words.cuh"
#include "kernels/foreach/arguments.cuh"
#include "kernels/pointwise/formulas.cuh"

// The elements come as floats, and write() rounds them.
struct Formula : Formulas<float, float> {
  static float apply(float a, float b, float c, float d) { return FORMULA; }
};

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
        return Formula::apply(inputs[i][0][j], kLists > 1 ? inputs[i][1][j] : scalar,
                              kLists > 2 ? inputs[i][2][j] : scalar, scalar);
      });
    }
  }
}
