// The headers of single ops do not compile by themselves.
#include <ATen/core/Tensor.h>
#include <ATen/ops/_fused_rms_norm_backward_ops.h>
#include <ATen/ops/_fused_rms_norm_ops.h>
#include <ATen/ops/_native_batch_norm_legit_ops.h>
#include <ATen/ops/cudnn_batch_norm_backward_ops.h>
#include <ATen/ops/cudnn_batch_norm_ops.h>
#include <ATen/ops/native_batch_norm_backward_ops.h>
#include <ATen/ops/native_batch_norm_ops.h>
#include <ATen/ops/native_group_norm_backward_ops.h>
#include <ATen/ops/native_group_norm_ops.h>
#include <ATen/ops/native_layer_norm_backward_ops.h>
#include <ATen/ops/native_layer_norm_ops.h>

#include <array>
#include <limits>
#include <tuple>

#include "references/ops/batch_norm.h"
#include "references/ops/group_norm.h"
#include "references/ops/layer_norm.h"
#include "runtime/hooks/hooks.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

namespace stock = at::_ops;
using at::Tensor;
using c10::DispatchKeySet;
using c10::SymInt;
using Optional = std::optional<Tensor>;
using Two = std::tuple<Tensor, Tensor>;
using Three = std::tuple<Tensor, Tensor, Tensor>;
using Four = std::tuple<Tensor, Tensor, Tensor, Tensor>;

/// Below this, a call takes as long as its launch.
constexpr std::int64_t kFewestElements = 1 << 12;

[[gnu::hot]] bool is_worthwhile(DispatchKeySet keys, const Tensor& x) {
  return wants(backend_of(keys)) && x.defined() && has_enough(x.numel(), kFewestElements);
}

[[gnu::hot]] const Tensor* operand(const Optional& tensor) {
  static const auto* const absent = new Tensor;
  return tensor ? &*tensor : absent;
}

template <std::size_t kCount>
std::int64_t bits_of(std::array<bool, kCount> mask) {
  std::int64_t bits = 0;
  for (std::size_t i = 0; i < kCount; ++i) {
    bits |= mask[i] ? 1 << i : 0;
  }
  return bits;
}

template <typename Tuple>
Tuple tuple_of(Outputs& outputs) {
  Tuple tuple;
  Tensor* next = outputs.data();
  std::apply([&](auto&... tensors) { ((tensors = std::move(*next++)), ...); }, tuple);
  return tuple;
}

using BatchNormInputs = std::array<const Tensor*, 5>;

/// An eps that is not positive is for stock to judge: its backends differ on it.
[[gnu::hot]] bool served_batch_norm(DispatchKeySet keys, const BatchNormInputs& inputs, bool cudnn,
                                    double momentum, double eps, Outputs& outputs) {
  const std::array<std::int64_t, 2> attributes{cudnn ? 1 : 0, 0};
  const std::array scalars{eps, momentum};
  const std::size_t running = inputs[BatchNorm::kRunningMean]->defined() ? 2 : 0;
  return is_worthwhile(keys, *inputs[BatchNorm::kX]) && eps > 0 &&
         serve(batch_norm_op(), {inputs, std::span(inputs).last(running), attributes, scalars},
               outputs);
}

/// The running statistics are not read in training, but stock looks at their dtype.
[[gnu::hot]] bool served_batch_norm_backward(DispatchKeySet keys, const BatchNormInputs& inputs,
                                             const Optional& running_mean,
                                             const Optional& running_variance, bool cudnn,
                                             std::int64_t mask, double eps, Outputs& outputs) {
  const Tensor& weight = *inputs[BatchNorm::kWeight];
  const auto suits = [&](const Tensor* running) {
    return !running->defined() || !weight.defined() || running->dtype() == weight.dtype();
  };
  const std::array<std::int64_t, 2> attributes{cudnn ? 1 : 0, mask};
  return is_worthwhile(keys, *inputs[BatchNorm::kX]) && eps > 0 && suits(operand(running_mean)) &&
         suits(operand(running_variance)) &&
         serve(batch_norm_backward_op(), {inputs, {}, attributes, std::span(&eps, 1)}, outputs);
}

[[gnu::hot]] Three batch_norm(DispatchKeySet keys, const Tensor& x, const Optional& weight,
                              const Optional& bias, const Optional& mean, const Optional& variance,
                              bool training, double momentum, double eps) {
  keys = below_hook(keys);
  Outputs outputs;
  const BatchNormInputs inputs{&x, operand(weight), operand(bias), operand(mean),
                               operand(variance)};
  return training && served_batch_norm(keys, inputs, false, momentum, eps, outputs)
             ? tuple_of<Three>(outputs)
             : stock::native_batch_norm::redispatch(keys, x, weight, bias, mean, variance, training,
                                                    momentum, eps);
}

[[gnu::hot]] Three batch_norm_legit(DispatchKeySet keys, const Tensor& x, const Optional& weight,
                                    const Optional& bias, Tensor& mean, Tensor& variance,
                                    bool training, double momentum, double eps) {
  keys = below_hook(keys);
  Outputs outputs;
  const BatchNormInputs inputs{&x, operand(weight), operand(bias), &mean, &variance};
  return training && served_batch_norm(keys, inputs, false, momentum, eps, outputs)
             ? tuple_of<Three>(outputs)
             : stock::_native_batch_norm_legit::redispatch(keys, x, weight, bias, mean, variance,
                                                           training, momentum, eps);
}

[[gnu::hot]] Three batch_norm_untracked(DispatchKeySet keys, const Tensor& x,
                                        const Optional& weight, const Optional& bias, bool training,
                                        double momentum, double eps) {
  keys = below_hook(keys);
  Outputs outputs;
  const BatchNormInputs inputs{&x, operand(weight), operand(bias), operand({}), operand({})};
  return training && served_batch_norm(keys, inputs, false, momentum, eps, outputs)
             ? tuple_of<Three>(outputs)
             : stock::_native_batch_norm_legit_no_stats::redispatch(keys, x, weight, bias, training,
                                                                    momentum, eps);
}

[[gnu::hot]] Four cudnn_forward(DispatchKeySet keys, const Tensor& x, const Tensor& weight,
                                const Optional& bias, const Optional& mean,
                                const Optional& variance, bool training, double momentum,
                                double eps) {
  keys = below_hook(keys);
  Outputs outputs;
  const BatchNormInputs inputs{&x, &weight, operand(bias), operand(mean), operand(variance)};
  return training && served_batch_norm(keys, inputs, true, momentum, eps, outputs)
             ? tuple_of<Four>(outputs)
             : stock::cudnn_batch_norm::redispatch(keys, x, weight, bias, mean, variance, training,
                                                   momentum, eps);
}

[[gnu::hot]] Three batch_norm_backward(DispatchKeySet keys, const Tensor& grad, const Tensor& x,
                                       const Optional& weight, const Optional& running_mean,
                                       const Optional& running_variance, const Optional& mean,
                                       const Optional& rstd, bool training, double eps,
                                       std::array<bool, 3> mask) {
  keys = below_hook(keys);
  Outputs outputs;
  const BatchNormInputs inputs{&x, operand(weight), &grad, operand(mean), operand(rstd)};
  return training && served_batch_norm_backward(keys, inputs, running_mean, running_variance, false,
                                                bits_of(mask), eps, outputs)
             ? tuple_of<Three>(outputs)
             : stock::native_batch_norm_backward::redispatch(keys, grad, x, weight, running_mean,
                                                             running_variance, mean, rstd, training,
                                                             eps, mask);
}

[[gnu::hot]] Three cudnn_backward(DispatchKeySet keys, const Tensor& x, const Tensor& grad,
                                  const Tensor& weight, const Optional& running_mean,
                                  const Optional& running_variance, const Optional& mean,
                                  const Optional& rstd, double eps, const Tensor& reserve) {
  keys = below_hook(keys);
  Outputs outputs;
  const BatchNormInputs inputs{&x, &weight, &grad, operand(mean), operand(rstd)};
  return reserve.defined() && reserve.sym_numel() == 0 &&
                 served_batch_norm_backward(keys, inputs, running_mean, running_variance, true,
                                            bits_of<3>({true, true, true}), eps, outputs)
             ? tuple_of<Three>(outputs)
             : stock::cudnn_batch_norm_backward::redispatch(
                   keys, x, grad, weight, running_mean, running_variance, mean, rstd, eps, reserve);
}

/// Stock's row norms begin with the same copy, so whichever serves, it is made once.
[[gnu::hot]] c10::MaybeOwned<Tensor> dense(DispatchKeySet keys, const Tensor& tensor) {
  return is_worthwhile(keys, tensor) ? tensor.expect_contiguous()
                                     : c10::MaybeOwned<Tensor>::borrowed(tensor);
}

struct RowArguments {
  std::span<const Tensor* const> inputs;
  std::optional<c10::IntArrayRef> shape;  // absent if symbolic
  std::int64_t mask = 0;
  double eps = 0;
};

[[gnu::hot]] bool served_rows(const Op& op, DispatchKeySet keys, const RowArguments& arguments,
                              Outputs& outputs) {
  const auto& [inputs, shape, mask, eps] = arguments;
  const Tensor& x = *inputs[LayerNorm::kX];
  if (!is_worthwhile(keys, x) || !shape || std::ssize(*shape) > x.dim() ||
      !x.sizes().slice(x.dim() - shape->size()).equals(*shape)) {
    return false;
  }
  const std::array<std::int64_t, 2> attributes{std::ssize(*shape), mask};
  return serve(op, {inputs, {}, attributes, std::span(&eps, 1)}, outputs);
}

[[gnu::hot]] Three layer_norm(DispatchKeySet keys, const Tensor& input, c10::SymIntArrayRef shape,
                              const Optional& weight, const Optional& bias, double eps) {
  keys = below_hook(keys);
  const auto x = dense(keys, input);
  Outputs outputs;
  const std::array inputs{&*x, operand(weight), operand(bias)};
  return served_rows(layer_norm_op(), keys, {inputs, c10::asIntArrayRefSlowOpt(shape), 0, eps},
                     outputs)
             ? tuple_of<Three>(outputs)
             : stock::native_layer_norm::redispatch(keys, *x, shape, weight, bias, eps);
}

[[gnu::hot]] Three layer_norm_backward(DispatchKeySet keys, const Tensor& incoming,
                                       const Tensor& input, c10::SymIntArrayRef shape,
                                       const Tensor& mean, const Tensor& rstd,
                                       const Optional& weight, const Optional& bias,
                                       std::array<bool, 3> mask) {
  keys = below_hook(keys);
  const auto x = dense(keys, input);
  const auto grad = dense(keys, incoming);
  Outputs outputs;
  const std::array inputs{&*x, operand(weight), operand(bias), &*grad, &mean, &rstd};
  return served_rows(layer_norm_backward_op(), keys,
                     {inputs, c10::asIntArrayRefSlowOpt(shape), bits_of(mask)}, outputs)
             ? tuple_of<Three>(outputs)
             : stock::native_layer_norm_backward::redispatch(keys, *grad, *x, shape, mean, rstd,
                                                             weight, bias, mask);
}

[[gnu::hot]] Two rms_norm(DispatchKeySet keys, const Tensor& input, c10::IntArrayRef shape,
                          const Optional& weight, std::optional<double> eps) {
  keys = below_hook(keys);
  const auto x = dense(keys, input);
  Outputs outputs;
  const std::array inputs{&*x, operand(weight), operand({})};
  // Stock's default is the accumulator's epsilon, whatever the dtype of the data.
  const double value = eps.value_or(std::numeric_limits<float>::epsilon());
  return served_rows(rms_norm_op(), keys, {inputs, shape, 0, value}, outputs)
             ? tuple_of<Two>(outputs)
             : stock::_fused_rms_norm::redispatch(keys, *x, shape, weight, eps);
}

[[gnu::hot]] Two rms_norm_backward(DispatchKeySet keys, const Tensor& incoming, const Tensor& input,
                                   c10::IntArrayRef shape, const Tensor& rstd,
                                   const Optional& weight, std::array<bool, 2> mask) {
  keys = below_hook(keys);
  const auto x = dense(keys, input);
  const auto grad = dense(keys, incoming);
  Outputs outputs;
  const std::array inputs{&*x, operand(weight), operand({}), &*grad, operand({}), &rstd};
  return served_rows(rms_norm_backward_op(), keys, {inputs, shape, bits_of(mask)}, outputs)
             ? tuple_of<Two>(outputs)
             : stock::_fused_rms_norm_backward::redispatch(keys, *grad, *x, shape, rstd, weight,
                                                           mask);
}

/// Stock takes the extents beside the data, and trusts them more.
[[gnu::hot]] bool has_extents(const Tensor& x, const SymInt& batch, const SymInt& channels,
                              const SymInt& plane) {
  return x.dim() >= 2 && batch.maybe_as_int() == x.size(0) &&
         channels.maybe_as_int() == x.size(1) &&
         plane.maybe_as_int() == x.numel() / x.size(0) / x.size(1);
}

[[gnu::hot]] Three group_norm(DispatchKeySet keys, const Tensor& x, const Optional& weight,
                              const Optional& bias, SymInt batch, SymInt channels, SymInt plane,
                              std::int64_t groups, double eps) {
  keys = below_hook(keys);
  Outputs outputs;
  const std::array inputs{&x, operand(weight), operand(bias)};
  const std::array<std::int64_t, 2> attributes{groups, 0};
  return is_worthwhile(keys, x) && has_extents(x, batch, channels, plane) &&
                 serve(group_norm_op(), {inputs, {}, attributes, std::span(&eps, 1)}, outputs)
             ? tuple_of<Three>(outputs)
             : stock::native_group_norm::redispatch(keys, x, weight, bias, std::move(batch),
                                                    std::move(channels), std::move(plane), groups,
                                                    eps);
}

[[gnu::hot]] Three group_norm_backward(DispatchKeySet keys, const Tensor& grad, const Tensor& x,
                                       const Tensor& mean, const Tensor& rstd,
                                       const Optional& weight, SymInt batch, SymInt channels,
                                       SymInt plane, std::int64_t groups,
                                       std::array<bool, 3> mask) {
  keys = below_hook(keys);
  Outputs outputs;
  const std::array inputs{&x, operand(weight), &grad, &mean, &rstd};
  const std::array attributes{groups, bits_of(mask)};
  return is_worthwhile(keys, x) && has_extents(x, batch, channels, plane) &&
                 serve(group_norm_backward_op(), {inputs, {}, attributes, {}}, outputs)
             ? tuple_of<Three>(outputs)
             : stock::native_group_norm_backward::redispatch(keys, grad, x, mean, rstd, weight,
                                                             std::move(batch), std::move(channels),
                                                             std::move(plane), groups, mask);
}

const Hooks kHooks(c10::DispatchKey::BackendSelect, [](torch::Library& aten) {
  aten.impl("native_batch_norm", TORCH_FN(batch_norm));
  aten.impl("_native_batch_norm_legit", TORCH_FN(batch_norm_legit));
  aten.impl("_native_batch_norm_legit.no_stats", TORCH_FN(batch_norm_untracked));
  aten.impl("native_batch_norm_backward", TORCH_FN(batch_norm_backward));
  aten.impl("cudnn_batch_norm", TORCH_FN(cudnn_forward));
  aten.impl("cudnn_batch_norm_backward", TORCH_FN(cudnn_backward));
  aten.impl("native_group_norm", TORCH_FN(group_norm));
  aten.impl("native_group_norm_backward", TORCH_FN(group_norm_backward));
  aten.impl("native_layer_norm", TORCH_FN(layer_norm));
  aten.impl("native_layer_norm_backward", TORCH_FN(layer_norm_backward));
  aten.impl("_fused_rms_norm", TORCH_FN(rms_norm));
  aten.impl("_fused_rms_norm_backward", TORCH_FN(rms_norm_backward));
});

}  // namespace
}  // namespace simmer::runtime
