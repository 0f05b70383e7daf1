// Finds and loads the operands of a loop. The prelude defines Index, kRank, kParts, kRagged,
// Common, Result, FORMULA, and for each of a, b and c a type and an access.

#pragma once

#include "kernels/pointwise/arguments.cuh"
#include "kernels/pointwise/formulas.cuh"

struct Formula : Formulas<Common, Result> {
  static Result apply(auto a, auto b, auto c) { return FORMULA; }
};

using Part = PointwiseArguments::Part;
constexpr int kOperands = PointwiseArguments::kOperands;

struct Packed;
struct Repeated;
struct Gathered;
struct Transposed;

template <int kIndex_, typename Type_, typename Access_>
struct Operand {
  static constexpr int kIndex = kIndex_;
  using Type = Type_;
  using Access = Access_;

  static Type* data(const Part& part) { return static_cast<Type*>(part.data[kIndex]); }
  static Index stride(const Part& part, int dim) { return part.dims[dim].strides[kIndex]; }
};

using Out = Operand<0, Result, Packed>;
using A = Operand<1, TypeA, AccessA>;
using B = Operand<2, TypeB, AccessB>;
using C = Operand<3, TypeC, AccessC>;

// Where one element lies in each operand.
struct Place {
  Place moved(const Part& part, int dim, Index steps) const {
    Place place = *this;
#pragma unroll
    for (int i = 0; i < kOperands; ++i) {
      place.offsets[i] += steps * static_cast<Index>(part.dims[dim].strides[i]);
    }
    place.column += dim == 0 ? steps : 0;
    return place;
  }

  Index offsets[kOperands];
  Index column;
};

inline unsigned high_half(unsigned a, unsigned b) { return __umulhi(a, b); }

inline unsigned long long high_half(unsigned long long a, unsigned long long b) {
  return __umul64hi(a, b);
}

// `index` counts through the dimensions from kFirstDim outwards.
template <int kFirstDim>
Place locate(const Part& part, Index index) {
  Place place{};
#pragma unroll
  for (int dim = kFirstDim; dim < kRank; ++dim) {
    const auto& dimension = part.dims[dim];
    const Index outer = dim == kRank - 1
                            ? 0
                            : (index + high_half(index, static_cast<Index>(dimension.magic))) >>
                                  static_cast<unsigned>(dimension.shift);
    place = place.moved(part, dim, index - outer * static_cast<Index>(dimension.extent));
    index = outer;
  }
  return place;
}

inline const Part& own_part(const PointwiseArguments& arguments) {
  return arguments.parts[blockIdx.x % kParts];
}

inline unsigned block_in_part() { return blockIdx.x / kParts; }

// The elements from `first` to `last`. Only a ragged loop needs `last`, which may be in the next
// row.
template <typename X, int kCount>
Pack<typename X::Type, kCount> fetch(const PointwiseArguments& arguments, const Place& first,
                                     const Place& last) {
  const Part& part = own_part(arguments);
  const Index offset = first.offsets[X::kIndex];
  if constexpr (kIsSame<typename X::Access, Packed>) {
    return load<kCount>(X::data(part) + offset);
  } else {
    Pack<typename X::Type, kCount> pack;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kIsSame<typename X::Type, Number>) {
        pack[i] = {arguments.numbers[X::kIndex]};
      } else if constexpr (kIsSame<typename X::Access, Repeated>) {
        pack[i] = X::data(part)[offset];
      } else {
        const Index stride = X::stride(part, 0);
        const bool in_next_row =
            kRagged && i > 0 && first.column + i >= static_cast<Index>(part.dims[0].extent);
        pack[i] = X::data(part)[in_next_row ? last.offsets[X::kIndex] - (kCount - 1 - i) * stride
                                            : offset + i * stride];
      }
    }
    return pack;
  }
}

template <int kCount>
Pack<Result, kCount> compute(const Pack<TypeA, kCount>& a, const Pack<TypeB, kCount>& b,
                             const Pack<TypeC, kCount>& c) {
  Pack<Result, kCount> results;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    results[i] = Formula::apply(a[i], b[i], c[i]);
  }
  return results;
}
