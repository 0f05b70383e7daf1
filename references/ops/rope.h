#pragma once

#include <cstdint>
#include <vector>

#include "references/core/op.h"

namespace simmer {

/// x · cos + (-second half of x, first half of x) · sin, along the last of four dimensions. The
/// result is contiguous. Its stock() takes any floating dtype, and is differentiable.
const Op& rope_op();
/// Takes the result's gradient in place of x, and returns that of x.
const Op& rope_backward_op();
/// The two above.
std::vector<const Op*> rope_ops();

/// A case of either. Cos and sin are alike, and have extents of one where they are broadcast.
struct Rope {
  enum Input : std::uint8_t { kX, kCos, kSin };
  static constexpr int kDims = 4;

  explicit Rope(const Case& c);

  bool backward;
  TensorSpec result;
  std::int64_t half;  // of a row
  std::int64_t rows;
  int width;  // of a pack
};

}  // namespace simmer
