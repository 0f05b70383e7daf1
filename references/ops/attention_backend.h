#pragma once

#include <optional>

#include "references/ops/attention_case.h"

namespace simmer {

/// The arguments of one of torch's attention backends. There is no dropout among them: each backend
/// draws a mask of its own, and only from the job's generator.
struct AttentionArguments {
  explicit AttentionArguments(const Call& call);

  /// Calls the backend itself, whatever the process-wide flags say. Its backward pass takes the
  /// incoming gradient, and what saved-tensor hooks hand back, in any layout.
  at::Tensor attend(Attention::Backend backend) const;

  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  std::optional<at::Tensor> mask;  // additive by the time of attend()
  bool causal;
  double scale;
};

/// Whether it is an ordinary tensor on a GPU: no subclass, wrapper or dual number.
bool is_plain_on_gpu(const at::Tensor& tensor);
/// `tensor`, or a copy if its elements are laid out otherwise.
at::Tensor with_strides(const at::Tensor& tensor, c10::IntArrayRef strides);
/// A copy with dense rows, filled up with zeros to `width`.
at::Tensor widened(const at::Tensor& tensor, std::int64_t width);
/// A copy whose rows start on chunk boundaries.
at::Tensor with_aligned_rows(const at::Tensor& tensor);

}  // namespace simmer
