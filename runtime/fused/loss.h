#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string_view>
#include <utility>

#include "references/support/argument_check.h"

namespace simmer::runtime {

/// A cross-entropy of rows of logits and a label for each, in at least fp32. The tuned op
/// `cross_entropy_loss` serves it where it can, and then a GPU makes no wider copy of the logits
/// unless saved-tensor hooks are to get it.
struct Loss {
  /// Checks the arguments that both losses have. `rows` is the op's first argument.
  static Loss checked(const ArgumentCheck& check, const at::Tensor& rows, const at::Tensor& target,
                      std::int64_t ignore_index, std::string_view reduction, double smoothing);

  /// Differentiable. The labels must have been checked, here and below.
  at::Tensor operator()(const at::Tensor& logits, const at::Tensor& labels) const;

  /// The rows' losses and the gradient of the logits, which the caller gives up. Records nothing in
  /// the job's graph. The reduction must be none.
  std::pair<at::Tensor, at::Tensor> with_gradient(at::Tensor logits, const at::Tensor& labels,
                                                  const at::Tensor& cotangent) const;

  /// Throws on the CPU. A GPU's kernels assert instead, since the host must not wait for it.
  void check_labels(const char* op, const at::Tensor& labels, std::int64_t classes) const;

  std::int64_t ignore_index;
  std::int64_t reduction;  // an at::Reduction
  double smoothing;
};

}  // namespace simmer::runtime
