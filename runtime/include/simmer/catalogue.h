#pragma once

// The elementwise and row ops of Python's `simmer.ops`, with the same arguments and results.
// docs/ops/catalogue.md defines them. They are made of ATen's ops, which Simmer runs as chains, so
// they also work without it. A bad argument throws a c10::Error that names it.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/group_norm.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

namespace simmer {
namespace detail {

using OptionalTensor = std::optional<at::Tensor>;

/// Checks the arguments of an op whose first is x.
class Expect {
 public:
  Expect(const char* op, const at::Tensor& x, std::int64_t least_dims = 0) : op_(op), x_(x) {
    floating("x", x);
    that(x.dim() >= least_dims, "x to have more dimensions", x.sizes());
  }

  void that(bool holds, const char* expected, const auto& found) const {
    TORCH_CHECK_VALUE(holds, "simmer::", op_, ": expected ", expected, ", but got ", found);
  }

  void sizes(const char* name, const OptionalTensor& tensor, at::IntArrayRef sizes) const {
    if (tensor) {
      floating(name, *tensor);
      TORCH_CHECK_VALUE(tensor->sizes() == sizes, "simmer::", op_, ": expected ", name,
                        " to have the sizes ", sizes, ", but got ", tensor->sizes());
    }
  }

  void number(const char* name, const at::Tensor& tensor) const {
    sizes(name, tensor.defined() && tensor.dim() == 0 ? tensor.view({1}) : tensor, {1});
  }

  void dimension(std::int64_t dim) const {
    that(-x_.dim() <= dim && dim < x_.dim(), "dim to be one of those of x", dim);
  }

  void norm(const OptionalTensor& weight, const OptionalTensor& bias, double eps,
            std::int64_t dim = -1) const {
    sizes("weight", weight, {x_.size(dim)});
    sizes("bias", bias, {x_.size(dim)});
    that(eps >= 0, "eps to be at least zero", eps);
  }

  void gate(const at::Tensor& g, std::string_view activation) const {
    sizes("g", g, x_.sizes());
    that(activation == "swish" || activation == "sigmoid", "activation to be swish or sigmoid",
         activation);
  }

 private:
  void floating(const char* name, const at::Tensor& tensor) const {
    TORCH_CHECK_TYPE(tensor.defined() && tensor.is_floating_point(), "simmer::", op_, ": expected ",
                     name, " to be floating, but got ", tensor.toString());
    TORCH_CHECK_VALUE(tensor.device() == x_.device(), "simmer::", op_, ": expected ", name,
                      " to be on ", x_.device(), ", but got ", tensor.device());
  }

  const char* op_;
  const at::Tensor& x_;
};

inline at::Tensor widened(const at::Tensor& x) {
  return x.to(c10::promoteTypes(x.scalar_type(), at::kFloat));
}

inline at::Tensor result_for(const at::Tensor& x, const at::Tensor& values) {
  return values.to(x.scalar_type()).contiguous();
}

/// In one dtype, as torch's norms want them.
inline std::tuple<at::Tensor, OptionalTensor, OptionalTensor> promoted(const at::Tensor& x,
                                                                       const OptionalTensor& weight,
                                                                       const OptionalTensor& bias) {
  const at::ScalarType dtype = c10::promoteTypes(
      x.scalar_type(),
      c10::promoteTypes(weight.value_or(x).scalar_type(), bias.value_or(x).scalar_type()));
  const auto cast = [&](const OptionalTensor& each) { return each ? each->to(dtype) : each; };
  return {x.to(dtype), cast(weight), cast(bias)};
}

inline at::Tensor layer_normed(const at::Tensor& x, const OptionalTensor& weight,
                               const OptionalTensor& bias, double eps) {
  const auto [data, scale, shift] = promoted(x, weight, bias);
  return at::layer_norm(data, {x.size(-1)}, scale, shift, eps);
}

inline at::Tensor gated(const at::Tensor& normed, const at::Tensor& g,
                        std::string_view activation) {
  return normed * (activation == "swish" ? at::silu(g) : g.sigmoid());
}

}  // namespace detail

/// (x - mean(x)) / √(var(x) + eps) · weight + bias
inline at::Tensor layer_norm(const at::Tensor& x, const std::optional<at::Tensor>& weight = {},
                             const std::optional<at::Tensor>& bias = {}, double eps = 1e-5) {
  detail::Expect("layer_norm", x, 1).norm(weight, bias, eps);
  return detail::layer_normed(x, weight, bias, eps).to(x.scalar_type());
}

/// The layer norm of each group of channels, of x [batch, channels, ...].
inline at::Tensor group_norm(const at::Tensor& x, const std::optional<at::Tensor>& weight = {},
                             const std::optional<at::Tensor>& bias = {},
                             std::int64_t num_groups = 1, double eps = 1e-6) {
  const detail::Expect expect("group_norm", x, 2);
  expect.norm(weight, bias, eps, 1);
  expect.that(num_groups > 0 && x.size(1) % num_groups == 0, "num_groups to divide the channels",
              num_groups);
  auto [data, scale, shift] = detail::promoted(x, weight, bias);
  if (!scale && shift) {  // torch's backward pass needs a weight then
    scale = at::ones_like(*shift);
  }
  return at::group_norm(data, num_groups, scale, shift, eps).to(x.scalar_type());
}

/// layer_norm(x, weight, bias) · activation(g), which is "swish" or "sigmoid".
inline at::Tensor layer_norm_gated(const at::Tensor& x, const at::Tensor& g,
                                   const std::optional<at::Tensor>& weight = {},
                                   const std::optional<at::Tensor>& bias = {},
                                   std::string_view activation = "swish", double eps = 1e-6) {
  const detail::Expect expect("layer_norm_gated", x, 1);
  expect.norm(weight, bias, eps);
  expect.gate(g, activation);
  return detail::result_for(
      x, detail::gated(detail::layer_normed(x, weight, bias, eps), g, activation));
}

/// (rms_norm(x) · weight + bias) · activation(g), which is "swish" or "sigmoid".
inline at::Tensor rms_norm_gated(const at::Tensor& x, const at::Tensor& g,
                                 const std::optional<at::Tensor>& weight = {},
                                 const std::optional<at::Tensor>& bias = {},
                                 std::string_view activation = "swish", double eps = 1e-6) {
  const detail::Expect expect("rms_norm_gated", x, 1);
  expect.norm(weight, bias, eps);
  expect.gate(g, activation);
  const auto [data, scale, shift] = detail::promoted(x, weight, bias);
  const at::Tensor normed = at::rms_norm(data, {x.size(-1)}, scale, eps);
  return detail::result_for(x, detail::gated(shift ? normed + *shift : normed, g, activation));
}

/// gamma · tanh(alpha · x) + beta
inline at::Tensor dyt(const at::Tensor& x, const at::Tensor& alpha, const at::Tensor& gamma,
                      const std::optional<at::Tensor>& beta = {}) {
  const detail::Expect expect("dyt", x, 1);
  expect.number("alpha", alpha);
  expect.sizes("gamma", gamma, {x.size(-1)});
  expect.sizes("beta", beta, {x.size(-1)});
  const at::Tensor scaled = (x * detail::widened(alpha).view({1})).tanh() * gamma;
  return detail::result_for(x, beta ? scaled + *beta : scaled);
}

/// weight₀ · N(x³) + weight₁ · N(x²) + weight₂ · N(x) + bias, with N(u) = u / √(mean(u²) + eps).
inline at::Tensor poly_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                            double eps = 1e-6) {
  const detail::Expect expect("poly_norm", x, 1);
  expect.sizes("weight", weight, {3});
  expect.number("bias", bias);
  expect.norm({}, {}, eps);
  const at::Tensor wide = detail::widened(x);
  at::Tensor total = bias;
  std::int64_t place = 0;
  for (const at::Tensor& power : {wide.pow(3), wide.pow(2), wide}) {
    const at::Tensor inverse = (power.pow(2).mean(-1, true) + eps).rsqrt();
    total = total + power * (inverse * weight.select(0, place++));
  }
  return detail::result_for(x, total);
}

/// x / √(sum(x²) + eps)
inline at::Tensor l2_norm(const at::Tensor& x, double eps = 1e-6) {
  detail::Expect("l2_norm", x, 1).norm({}, {}, eps);
  const at::Tensor wide = detail::widened(x);
  return detail::result_for(x, wide * (wide.pow(2).sum(-1, true) + eps).rsqrt());
}

/// exp(x) / sum(exp(x)) along `dim`.
inline at::Tensor softmax(const at::Tensor& x, std::int64_t dim = -1) {
  detail::Expect("softmax", x).dimension(dim);
  return x.softmax(dim, x.scalar_type());
}

/// max(x - τ, 0), with the τ that makes its sum along `dim` one.
inline at::Tensor sparsemax(const at::Tensor& x, std::int64_t dim = -1) {
  detail::Expect("sparsemax", x).dimension(dim);
  at::Tensor z = detail::widened(x).movedim(dim, -1);
  z = z - z.detach().amax(-1, true);
  const at::Tensor counts = at::arange(1, z.size(-1) + 1, z.options().dtype(at::kLong));
  const at::Tensor sums = std::get<0>(z.detach().sort(-1, /*descending=*/true)).cumsum(-1);
  const at::Tensor is_zero = z.le(((sums - 1) / counts).amax(-1, true));
  const at::Tensor kept = is_zero.logical_not().sum(-1, true);
  const at::Tensor threshold = (z.masked_fill(is_zero, 0).sum(-1, true) - 1) / kept;
  return detail::result_for(x, (z - threshold).masked_fill(is_zero, 0).movedim(-1, dim));
}

/// x · Φ(x). `approximate` is "none" or "tanh".
inline at::Tensor gelu(const at::Tensor& x, std::string_view approximate = "none") {
  detail::Expect("gelu", x).that(approximate == "none" || approximate == "tanh",
                                 "approximate to be none or tanh", approximate);
  return at::gelu(x, approximate);
}

/// 1 / (1 + exp(-x))
inline at::Tensor sigmoid(const at::Tensor& x) {
  const detail::Expect floating("sigmoid", x);
  return x.sigmoid().contiguous();
}

/// x · sigmoid(x)
inline at::Tensor swish(const at::Tensor& x) {
  const detail::Expect floating("swish", x);
  return at::silu(x).contiguous();
}

/// log(sigmoid(x)) / temperature
inline at::Tensor log_sigmoid(const at::Tensor& x, double temperature = 1) {
  detail::Expect("log_sigmoid", x).that(temperature > 0, "temperature to be positive", temperature);
  const at::Tensor result = at::log_sigmoid(x);
  return (temperature == 1 ? result : result / temperature).contiguous();
}

/// max(x, 0)²
inline at::Tensor sqrelu(const at::Tensor& x) {
  const detail::Expect floating("sqrelu", x);
  const at::Tensor positive = x.relu();
  return (positive * positive).contiguous();
}

}  // namespace simmer
