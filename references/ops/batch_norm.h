#pragma once

#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of batch_norm or its backward op in training, with its data seen as a dense [outer,
/// channels, plane]. Channels-last data has planes of one element. Results are as for LayerNorm,
/// with an empty reserve after them for cuDNN. The running statistics, if any, are also the forward
/// op's destinations. The scalars are eps and momentum.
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
