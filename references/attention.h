#pragma once

#include "references/attention_backend.h"
#include "references/attention_case.h"
#include "references/op.h"

namespace simmer {

/// scaled_dot_product_attention. It runs above autograd, so its plans record a graph.
const Op& attention_op();

}  // namespace simmer
