#pragma once

#include <array>
#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of sum or mean, with the dimensions that are adjacent in memory merged.
struct Reduction {
  /// `dims` has a bit for each reduced dimension.
  enum Attribute : std::uint8_t { kDims, kKeepDim, kToFloat };

  struct Extent {
    std::int64_t size = 1;
    std::int64_t stride = 0;
  };

  static constexpr std::size_t kMostPlaces = 4;

  explicit Reduction(const Case& c);

  std::int64_t terms() const { return input.numel() / result.numel(); }
  /// Whether each sum needs several blocks, for the GPU to be busy or for its precision.
  bool is_long() const;
  /// Whether the kept dimensions lie in another order in the input than in the result.
  bool is_permuted() const { return places.size() > 1; }

  TensorSpec input;
  TensorSpec result;
  bool is_mean;
  /// Whether the dimensions merge into `extents`. The last is contiguous.
  bool is_regular = false;
  /// If so the first and last extents are reduced; if not, the middle one.
  bool is_along_rows = false;
  std::array<Extent, 3> extents;
  /// The kept dimensions with their strides in the result, the innermost of the input first.
  c10::SmallVector<Extent, kMostPlaces> places;
};

}  // namespace simmer
