#pragma once

#include <ATen/core/Reduction.h>

#include <array>
#include <cstdint>
#include <span>

#include "references/core/op.h"

namespace simmer {

/// `cross_entropy_loss` of a matrix of logits and a class index for each row, with its gradient.
extern const Op& kCrossEntropy;

/// A case of that op.
struct CrossEntropy {
  enum Input : std::uint8_t { kLogits, kTarget, kWeight };
  enum Attribute : std::uint8_t { kReduction, kIgnore, kSmoothed, kAutocast, kGrad };

  /// What a fused implementation saves for its backward pass.
  enum class Saved : std::uint8_t {
    kCopy,              // of the logits, since the job may do as it likes with its own
    kLogProbabilities,  // as stock does; costs a second read
    kLogits             // the caller gives them up
  };

  struct Scalars {
    static Scalars of(std::span<const double> values) {
      return {values[0], static_cast<Saved>(static_cast<int>(values[1])), values[2] != 0};
    }
    std::array<double, 3> values() const {
      return {smoothing, static_cast<double>(saved), is_wide ? 1.0 : 0.0};
    }

    double smoothing = 0;
    Saved saved = Saved::kCopy;
    bool is_wide = false;  // log-probabilities overflow as fp32 does, not as the logits' dtype
  };

  explicit CrossEntropy(const Case& c);

  std::int64_t rows() const { return logits.sizes[0]; }
  std::int64_t columns() const { return logits.sizes[1]; }
  bool is_reduced() const { return reduction != at::Reduction::None; }
  bool is_mean() const { return reduction == at::Reduction::Mean; }

  TensorSpec logits;
  TensorSpec target;
  TensorSpec weight;
  TensorSpec loss;
  std::int64_t reduction;
  std::int64_t ignore_index;
  bool is_smoothed;
  bool has_gradient;
};

}  // namespace simmer
