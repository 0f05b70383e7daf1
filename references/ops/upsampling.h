#pragma once

#include <array>
#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of nearest or bilinear resizing of images, or of its gradient. Its one input is the
/// images, or the gradient of the resized ones.
struct Upsampling {
  /// The first two are pairs: down, then across. kSize is that of the op's own result. kFactor has
  /// the bits of the user's scale factor, and is 0 without one.
  enum Attribute : std::uint8_t { kSize = 0, kFactor = 2, kAlignsCorners = 4 };

  explicit Upsampling(const Case& c);

  bool is_bilinear;
  bool is_backward;
  bool is_channels_last;
  TensorSpec result;
  /// Stock's original pixels for each resized one. In the gradient of nearest, the inverse.
  std::array<float, 2> scales;
  /// The most neighbouring results that can be written, and their channels read, as one pack.
  int widest;
};

}  // namespace simmer
