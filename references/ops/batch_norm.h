#pragma once

#include <cstdint>
#include <vector>

#include "references/core/op.h"

namespace simmer {

/// In training. Returns the output, the mean and the reciprocal deviation, and for cuDNN an empty
/// reserve. The running statistics, if any, are also its destinations. Scalars: eps, momentum.
const Op& batch_norm_op();
/// In training. Returns the gradients of input, weight and bias. Scalar: eps.
const Op& batch_norm_backward_op();
std::vector<const Op*> batch_norm_ops();

/// A case of either, with its data seen as a dense [outer, channels, plane]. Channels-last data has
/// planes of one element.
struct BatchNorm {
  enum Input : std::uint8_t { kX, kWeight };
  enum ForwardInput : std::uint8_t { kBias = 2, kRunningMean, kRunningVariance };
  enum BackwardInput : std::uint8_t { kGrad = 2, kMean, kRstd };
  enum Attribute : std::uint8_t { kCudnn, kMask };

  explicit BatchNorm(const Case& c);

  /// The elements of one channel.
  std::int64_t count() const { return outer * plane; }
  /// What one channel takes in the input and the incoming gradient.
  std::int64_t channel_bytes() const { return count() * x.element_size() * (backward ? 2 : 1); }

  bool backward;
  bool cudnn;
  std::int64_t mask;
  TensorSpec x;
  at::ScalarType parameter_dtype;
  std::int64_t channels;
  std::int64_t plane;
  std::int64_t outer;
  int plane_width;  // the pack width along a plane
  int row_width;    // and along all planes of one outer index
};

}  // namespace simmer
