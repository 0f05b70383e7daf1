#pragma once

#include <c10/util/FunctionRef.h>

#include <vector>

#include "references/ops/attention.h"

namespace simmer::kernels {

/// A fused backend's result, made to behave like the math backend's: it is contiguous, may be
/// changed in place, and has second derivatives. `arguments` must be those of the call itself, with
/// an additive mask.
at::Tensor as_math_result(const at::Tensor& fused, const AttentionArguments& arguments);

/// Computes attention again by `attend`, and returns a gradient for each input that requires one.
/// With gradients on, they are differentiable.
std::vector<at::Tensor> gradients_by_autograd(
    Operands operands, const at::Tensor& incoming,
    c10::function_ref<at::Tensor(const AttentionArguments&)> attend);

}  // namespace simmer::kernels
