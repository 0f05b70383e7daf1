#pragma once

#include <cstdint>
#include <vector>

#include "references/core/op.h"

namespace simmer {

/// Returns the output, the mean and the reciprocal deviation. Scalar: eps.
const Op& layer_norm_op();
/// Returns the gradients of input, weight and bias.
const Op& layer_norm_backward_op();
/// Take the same inputs as the two above, with bias and mean absent, and return neither a mean nor
/// a gradient of the bias.
const Op& rms_norm_op();
const Op& rms_norm_backward_op();
/// The four above.
std::vector<const Op*> layer_norm_ops();

/// A case of any of them, with its data seen as a dense [rows, columns].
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
