// GELU or its gradient on dense bf16 data, where erf would take longer than the memory does.
//
// Each block first evaluates stock's formula for every bf16 number of a usual size, and then looks
// its results up, so they keep stock's bits. The prelude names that formula CURVE.

#include "kernels/pointwise/operands.cuh"

constexpr bool kBackward = !kIsSame<TypeB, Number>;
// The table has 32 exponents, from 2⁻²⁷ on, with either sign.
constexpr unsigned kLeastBits = 100 << 7;
constexpr unsigned kOfOneSign = 32 << 7;
constexpr unsigned kBeyondBits = 0x7fff & ~(kOfOneSign - 1);
constexpr unsigned kBoth = 0x10001;  // of the halves of a word

using Halves = Pack<BFloat16, kWidth>;
using Words = Pack<unsigned, kWidth / 2>;

template <bool kWide>
struct Table {
  using Entry = BFloat16;
};

template <>
struct Table<true> {
  using Entry = float;
};

using Entry = Table<kBackward>::Entry;

template <typename To, typename From>
To with_bits_of(const From& from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

inline BFloat16 result_of(float gradient, float x) {
  return Formula::out(kBackward ? gradient * Formula::CURVE(x) : Formula::CURVE(x));
}

inline Halves look_up(const Entry* table, const Halves& gradients, const Halves& xs) {
  Words offsets = with_bits_of<Words>(xs);
  unsigned any = 0;
#pragma unroll
  for (unsigned& pair : offsets.elements) {
    // Only a number that is beyond the table borrows from its sign or from its neighbour.
    pair -= kLeastBits * kBoth;
    any |= pair;
  }
  Halves results;
  if ((any & kBeyondBits * kBoth) != 0) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      results[i] = result_of(to_float(gradients[i]), to_float(xs[i]));
    }
    return results;
  }
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    const unsigned pair =
        (offsets[i / 2] & 0x7fff7fff) | (offsets[i / 2] >> 3 & kOfOneSign * kBoth);
    const Entry entry = table[i % 2 == 0 ? pair & 0xffff : pair >> 16];
    results[i] =
        kBackward ? Formula::out(to_float(gradients[i]) * to_float(entry)) : cast<BFloat16>(entry);
  }
  return results;
}

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    table(const __grid_constant__ PointwiseArguments arguments) {
  __shared__ Entry entries[2 * kOfOneSign];
  for (unsigned i = threadIdx.x; i < 2 * kOfOneSign; i += kThreads) {
    const unsigned bits = kLeastBits + i % kOfOneSign + (i < kOfOneSign ? 0 : 0x8000);
    entries[i] = cast<Entry>(Formula::CURVE(__uint_as_float(bits << 16)));
  }
  __syncthreads();

  const Part& part = arguments.parts[0];
  auto* const results = static_cast<Halves*>(part.data[Out::kIndex]);
  const auto* const gradients = static_cast<const Halves*>(part.data[A::kIndex]);
  const auto* const xs = static_cast<const Halves*>(part.data[kBackward ? B::kIndex : A::kIndex]);
  constexpr unsigned kOfBlock = kThreads * kUnroll;
  const unsigned packs = part.count / kWidth;
  for (unsigned first = blockIdx.x * kOfBlock + threadIdx.x; first < packs;
       first += gridDim.x * kOfBlock) {
    Words x[kUnroll];
    Words gradient[kUnroll] = {};
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      const unsigned pack = min(first + i * kThreads, packs - 1);
      x[i] = *reinterpret_cast<const Words*>(xs + pack);
      if constexpr (kBackward) {
        gradient[i] = *reinterpret_cast<const Words*>(gradients + pack);
      }
    }
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      if (first + i * kThreads < packs) {
        *reinterpret_cast<Words*>(results + (first + i * kThreads)) = with_bits_of<Words>(
            look_up(entries, with_bits_of<Halves>(gradient[i]), with_bits_of<Halves>(x[i])));
      }
    }
  }
}
