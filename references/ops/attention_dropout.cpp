#include "references/ops/attention_dropout.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/OpMathType.h>
#include <ATen/ops/_fused_dropout.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cmath>
#include <limits>

namespace simmer {

double dropout_rate(std::span<const double> scalars) {
  return scalars.size() > Attention::kRate ? scalars[Attention::kRate] : 0;
}

at::Generator dropout_generator(c10::Device device) {
  constexpr std::uint64_t kSeed = 0x6a09e667f3bcc908;
  constexpr std::uint64_t kAboutToCarry = (std::uint64_t{1} << 34) - 4;
  if (!TrialDropout::active()) {
    return at::globalContext().defaultGenerator(device);
  }
  if (device.is_cpu()) {
    return at::detail::createCPUGenerator(kSeed);
  }
  at::Generator generator = at::globalContext()
                                .getAcceleratorHooksInterface(device.type())
                                .getNewGenerator(device.index());
  generator.set_current_seed(kSeed);
  generator.set_offset(kAboutToCarry);
  return generator;
}

at::Tensor dropped_out_in_trial(const at::Tensor& weights, double rate) {
  const TrialDropout in_trial;
  const at::Generator generator = dropout_generator(weights.device());
  if (weights.is_cpu()) {
    return weights.mul(at::empty_like(weights).bernoulli_(1 - rate, generator)).div(1 - rate);
  }
  return std::get<0>(at::_fused_dropout(weights, 1 - rate, generator));
}

at::Tensor attend_in_steps(const AttentionArguments& arguments,
                           c10::function_ref<at::Tensor(const at::Tensor&)> drop_out) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const auto& [query, key, value, mask, causal, scale] = arguments;
  const auto wide = [&](const at::Tensor& operand) {
    const at::Tensor copy = operand.to(at::toOpMathType(operand.scalar_type()));
    const std::int64_t group = query.size(Attention::kHeads) / operand.size(Attention::kHeads);
    return group == 1 ? copy : copy.repeat_interleave(group, Attention::kHeads);
  };
  const double root = std::sqrt(scale);
  const at::Tensor scores = wide(query).mul(root).matmul(wide(key).mT().mul(root));
  if (mask) {
    scores.add_(*mask);
  }
  if (causal) {
    scores.add_(scores.new_full(scores.sizes().slice(2), -std::numeric_limits<double>::infinity())
                    .triu_(1));
  }
  return drop_out(at::_safe_softmax(scores, -1)).matmul(wide(value)).to(query.scalar_type());
}

}  // namespace simmer
