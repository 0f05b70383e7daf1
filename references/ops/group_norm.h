#pragma once

#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of group_norm or its backward op, with its data seen as a dense [batch, channels, plane].
/// Results and scalar are as for LayerNorm.
struct GroupNorm {
  enum Input : std::uint8_t { kX, kWeight };
  enum ForwardInput : std::uint8_t { kBias = 2 };
  enum BackwardInput : std::uint8_t { kGrad = 2, kMean, kRstd };
  enum Attribute : std::uint8_t { kGroups, kMask };

  explicit GroupNorm(const Case& c);

  bool backward;
  std::int64_t mask;
  TensorSpec x;  // contiguous and aligned, as a result is
  at::ScalarType parameter_dtype;
  std::int64_t batch;
  std::int64_t channels;
  std::int64_t plane;
  std::int64_t group_channels;
  TensorSpec parameter;
  TensorSpec statistic;
  int width;  // the pack width along a plane
};

}  // namespace simmer
