#pragma once

#include <ATen/core/Reduction.h>

#include <cstdint>

#include "references/op.h"

namespace simmer {

/// `cross_entropy_loss` of a matrix of logits and a class index for each row, with its gradient.
const Op& cross_entropy_op();

/// A case of that op. Its one scalar is the label smoothing.
struct CrossEntropy {
  enum Input : std::uint8_t { kLogits, kTarget, kWeight };
  enum Attribute : std::uint8_t { kReduction, kIgnore, kSmoothed, kAutocast, kGrad };

  explicit CrossEntropy(const Case& c);

  std::int64_t rows() const { return logits.sizes[0]; }
  std::int64_t columns() const { return logits.sizes[1]; }
  bool is_reduced() const { return reduction != at::Reduction::None; }
  bool is_mean() const { return reduction == at::Reduction::Mean; }

  /// The weight of each row's label, and zero where it is ignored.
  at::Tensor label_weights(const at::Tensor& labels, const at::Tensor& class_weights) const;

  /// The gradient is `predicted - wanted`, in the dtype of `class_weights`.
  struct GradientTerms {
    at::Tensor predicted;
    at::Tensor wanted;
  };
  /// By differentiable stock ops. `cotangent` is already divided by the total weight of a mean.
  GradientTerms gradient_terms(const at::Tensor& values, const at::Tensor& labels,
                               const at::Tensor& class_weights, const at::Tensor& cotangent,
                               double smoothing) const;

  TensorSpec logits;
  TensorSpec target;
  TensorSpec weight;
  TensorSpec loss;
  std::int64_t reduction;
  std::int64_t ignore_index;
  bool is_smoothed;
  bool has_gradient;
};

/// `weight` in `dtype`, or a one for each column of `logits` if it is undefined.
at::Tensor class_weights_of(const at::Tensor& logits, const at::Tensor& weight,
                            at::ScalarType dtype);

}  // namespace simmer
