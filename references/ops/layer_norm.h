#pragma once

#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of layer_norm, rms_norm or their backward ops, with its data seen as a dense [rows,
/// columns]. Forward, the results are the output, the mean and the reciprocal deviation, and the
/// scalar is eps. Backward, they are the gradients of input, weight and bias. RMS norm has neither
/// a mean nor a bias.
struct LayerNorm {
  enum Input : std::uint8_t {
    kX,
    kWeight,
    kBias,
    kGrad,
    kMean,
    kRstd
  };  // forward: the first three
  enum Attribute : std::uint8_t { kDims, kMask };

  explicit LayerNorm(const Case& c);

  bool backward;
  bool centred;  // false for RMS norm
  std::int64_t mask;
  TensorSpec x;          // these three are contiguous, as results are
  TensorSpec parameter;  // a weight, a bias or a gradient of one
  TensorSpec statistic;
  std::int64_t rows;
  std::int64_t columns;
  int width;  // the pack width along a row
};

}  // namespace simmer
