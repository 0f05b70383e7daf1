#pragma once

#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of a fused activation of a matrix x, whose rows are dense but may lie apart.
///
/// swiglu and geglu multiply the activation of x by another such matrix, and their backward ops
/// return the gradients of both. bias_gelu first adds a row, which may be absent or have another
/// dtype, and its backward op returns the gradient of x alone.
struct Activation {
  enum class Kind : std::uint8_t { kSwiglu, kGeglu, kBiasGelu };
  enum Input : std::uint8_t { kX, kOther, kGrad };  // forward: the first two
  enum Attribute : std::uint8_t { kTanh };          // GELU's approximation; swiglu has none

  explicit Activation(const Case& c);

  bool is_gated() const { return kind != Kind::kBiasGelu; }
  int results() const { return backward && is_gated() ? 2 : 1; }

  Kind kind;
  bool backward;
  bool tanh;
  TensorSpec result;
  std::int64_t rows;
  std::int64_t columns;
  int width;  // of a pack
};

}  // namespace simmer
