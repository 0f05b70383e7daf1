#pragma once

// Simmer's fused ops. Each is differentiable, follows autocast, and throws a c10::Error that names
// a bad argument. docs/ops/fused.md defines them.
//
// A program links only Simmer's shim, so these find the ops in torch's dispatcher. They throw if
// Simmer has stood aside, as it does for another version of torch, and must not be called from a
// static initialiser.

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

namespace simmer {
namespace detail {

template <typename Signature>
c10::TypedOperatorHandle<Signature> find_fused(Signature& /*function*/, const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

}  // namespace detail

/// x / √(mean(x²) + eps) · weight along the last dimension. Unless `dtype` says otherwise, the
/// result has autocast's dtype where that is on, and else that of x.
inline at::Tensor rms_norm(const at::Tensor& x, const std::optional<at::Tensor>& weight = {},
                           double eps = 1e-6, std::optional<at::ScalarType> dtype = {}) {
  static const auto op = detail::find_fused(rms_norm, "simmer::rms_norm");
  return op.call(x, weight, eps, dtype);
}

/// The rms_norm() of x + residual, and that sum.
inline std::tuple<at::Tensor, at::Tensor> add_rms_norm(const at::Tensor& x,
                                                       const at::Tensor& residual,
                                                       const std::optional<at::Tensor>& weight = {},
                                                       double eps = 1e-6,
                                                       std::optional<at::ScalarType> dtype = {}) {
  static const auto op = detail::find_fused(add_rms_norm, "simmer::add_rms_norm");
  return op.call(x, residual, weight, eps, dtype);
}

/// silu(gate) · up.
inline at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up) {
  static const auto op = detail::find_fused(swiglu, "simmer::swiglu");
  return op.call(gate, up);
}

/// gelu(gate) · up. `approximate` is "none" or "tanh".
inline at::Tensor geglu(const at::Tensor& gate, const at::Tensor& up,
                        std::string_view approximate = "none") {
  static const auto op = detail::find_fused(geglu, "simmer::geglu");
  return op.call(gate, up, approximate);
}

/// gelu(x + bias), in the dtype of x.
inline at::Tensor bias_gelu(const at::Tensor& x, const std::optional<at::Tensor>& bias = {},
                            std::string_view approximate = "none") {
  static const auto op = detail::find_fused(bias_gelu, "simmer::bias_gelu");
  return op.call(x, bias, approximate);
}

/// x · cos + (-second half of x, first half of x) · sin along the last dimension, in the dtype of
/// x. Cos and sin are broadcast.
inline at::Tensor rope(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  static const auto op = detail::find_fused(rope, "simmer::rope");
  return op.call(x, cos, sin);
}

/// The loss, in at least fp32, of logits [..., classes] and int64 labels [...]. `reduction` is
/// "mean", "sum" or "none".
inline at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& target,
                                std::int64_t ignore_index = -100,
                                std::string_view reduction = "mean", double label_smoothing = 0) {
  static const auto op = detail::find_fused(cross_entropy, "simmer::cross_entropy");
  return op.call(logits, target, ignore_index, reduction, label_smoothing);
}

/// The cross_entropy() of linear(x, weight, bias), a few rows at a time.
inline at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight,
                                       const at::Tensor& target,
                                       const std::optional<at::Tensor>& bias = {},
                                       std::int64_t ignore_index = -100,
                                       std::string_view reduction = "mean",
                                       double label_smoothing = 0) {
  static const auto op = detail::find_fused(linear_cross_entropy, "simmer::linear_cross_entropy");
  return op.call(x, weight, target, bias, ignore_index, reduction, label_smoothing);
}

}  // namespace simmer
