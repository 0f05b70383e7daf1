#pragma once

#include <array>
#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of the gradient of two-dimensional pooling, without dilation or a divisor of the user's.
struct Pooling {
  /// Only the layout of x matters. Only max pooling has indices.
  enum Input : std::uint8_t { kGradient, kX, kIndices };
  /// The first three are pairs: down, then across.
  enum Attribute : std::uint8_t { kSize = 0, kStride = 2, kPad = 4, kCeil = 6, kCountsPad = 7 };

  /// Throws c10::Error for a case that stock rejects.
  explicit Pooling(const Case& c);

  TensorSpec result;
  bool is_max;
  bool is_channels_last;
  /// The most neighbouring results that can be written, and their channels read, as one pack.
  int widest;
};

/// A case of the forward pass of max pooling, with the same attributes.
struct MaxPooling {
  /// Throws c10::Error for a case that stock rejects.
  explicit MaxPooling(const Case& c);

  TensorSpec values;
  TensorSpec indices;
  bool is_channels_last;
  /// The most neighbouring elements that can be read, and results written, as one pack.
  int widest_read;
  int widest;
};

}  // namespace simmer
