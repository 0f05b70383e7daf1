#pragma once

#include <optional>

#include "references/attention_case.h"
#include "references/op.h"

namespace simmer {

/// scaled_dot_product_attention. It runs above autograd, so its plans record a graph.
const Op& attention_op();

/// The arguments of one of torch's attention backends.
struct AttentionArguments {
  explicit AttentionArguments(const Call& call);

  /// Calls the backend itself, whatever the process-wide flags say.
  at::Tensor attend(Attention::Backend backend) const;

  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  std::optional<at::Tensor> mask;  // additive by the time of attend()
  bool causal;
  double scale;
  double dropout;
};

/// A copy with dense rows, filled up with zeros to `width`.
at::Tensor widened(const at::Tensor& tensor, std::int64_t width);
/// A copy whose rows start on chunk boundaries.
at::Tensor with_aligned_rows(const at::Tensor& tensor);

}  // namespace simmer
