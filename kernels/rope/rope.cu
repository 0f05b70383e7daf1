// Rotary position embedding, forward and backward. A thread turns one pack of each half of a row.
// The tables are small beside x, and rows that share them find them in the cache.

#ifdef __CUDACC_RTC__

#include "kernels/cuda/packs/arguments.cuh"

using Floats = Pack<float, kWidth>;

struct Halves {
  Floats first;
  Floats second;
};

template <typename Element>
Halves load_halves(const PackArguments& arguments, int input, unsigned row, unsigned position) {
  const unsigned plane = row / arguments.extents[1];
  const auto* const packs = static_cast<const Pack<Element, kWidth>*>(arguments.inputs[input]) +
                            plane / arguments.extents[0] * arguments.strides[input][0] +
                            plane % arguments.extents[0] * arguments.strides[input][1] +
                            row % arguments.extents[1] * arguments.strides[input][2] + position;
  const Pack<Element, kWidth> first = packs[0];
  const Pack<Element, kWidth> second = packs[arguments.length];
  return {to_float(first), to_float(second)};
}

extern "C" __global__ void __launch_bounds__(kThreads) rope(PackArguments arguments) {
  const unsigned index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= arguments.count) {
    return;
  }
  const unsigned row = index / arguments.length;
  const unsigned position = index % arguments.length;
  const Halves x = load_halves<T>(arguments, 0, row, position);
  const Halves cosines = load_halves<Table>(arguments, 1, row, position);
  const Halves sines = load_halves<Table>(arguments, 2, row, position);

  Halves turned;
#pragma unroll
  for (int j = 0; j < kWidth; ++j) {
    // The backward pass applies the transposed matrix.
    const float from_second = kBackward ? sines.second[j] : -sines.first[j];
    const float from_first = kBackward ? -sines.first[j] : sines.second[j];
    turned.first[j] = x.first[j] * cosines.first[j] + x.second[j] * from_second;
    turned.second[j] = x.second[j] * cosines.second[j] + x.first[j] * from_first;
  }
  auto* const out =
      static_cast<Pack<T, kWidth>*>(arguments.results[0]) + 2LL * row * arguments.length + position;
  out[0] = from_float<T>(turned.first);
  out[arguments.length] = from_float<T>(turned.second);
}

#else

#include "kernels/cuda/packs/grid.h"

namespace simmer::kernels::rope {
namespace {

/// The inputs are x, or backward the result's gradient, and the tables cos and sin.
PackGrid first_halves(const Case& c) { return {c, c.inputs[0].sizes.back() / 2}; }

class Fused final : public JitImplementation {
 public:
  Fused() : JitImplementation(__FILE__, {.name = "fused", .compiles = true}) {}

  bool supports(const Case& c) const override { return first_halves(c).fits(); }

  Program program(const Case& c, const Configuration& /*configuration*/) const override {
    const PackGrid grid = first_halves(c);
    Prelude prelude = grid.prelude();
    prelude.type("Table", c.inputs[1].dtype).constant("kBackward", c.op->name() == "rope_backward");
    return grid.program({"rope", prelude.text(), embedded(__FILE__)});
  }
};

const Registered<Fused> kRegistered({"rope", "rope_backward"});

}  // namespace
}  // namespace simmer::kernels::rope

#endif
