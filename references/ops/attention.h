#pragma once

#include "references/core/op.h"
#include "references/ops/attention_backend.h"
#include "references/ops/attention_case.h"

namespace simmer {

/// scaled_dot_product_attention. It runs above autograd, so its plans record a graph.
extern const Op& kAttention;

}  // namespace simmer
