#pragma once

#include "references/ops/attention.h"

namespace simmer::kernels {

/// A fused backend's result, made to behave like the math backend's: it is contiguous, may be
/// changed in place, and has second derivatives. `arguments` must be those of the call itself, with
/// an additive mask.
at::Tensor as_math_result(const at::Tensor& fused, const AttentionArguments& arguments);

}  // namespace simmer::kernels
