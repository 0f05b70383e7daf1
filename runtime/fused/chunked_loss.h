#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <optional>
#include <tuple>

namespace simmer::runtime {

/// The loss of each row of x × weightᵀ + bias, and the gradients of x, weight and bias that
/// `wanted` asks for, while only a chunk of the logits exists at a time. The gradients are those
/// of Σ cotangent · loss, and have `dtype`, in which the products are computed.
///
/// This is the operator `simmer::_linear_cross_entropy`, which has no derivative of its own.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> chunked_loss(
    const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
    const at::Tensor& labels, const at::Tensor& cotangent, at::ScalarType dtype,
    std::int64_t ignore_index, double smoothing, std::array<bool, 3> wanted);

}  // namespace simmer::runtime
