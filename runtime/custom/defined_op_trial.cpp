// How a user's op is exercised and fed in a trial.

#include <ATen/autocast_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros_like.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "references/support/gradients.h"
#include "runtime/custom/defined_op.h"

namespace simmer::runtime {
namespace {

enum ProbeKind : std::uint8_t { kNormal, kSmall, kLarge };

/// Irregular values that every floating dtype holds exactly, so that stock, a candidate and the
/// truth get the same. They repeat with a prime period, which makes a large one cheap to write.
at::Tensor cotangent_for(const at::Tensor& output) {
  constexpr std::int64_t kPeriod = 4093;
  const std::int64_t count = output.numel();
  const at::Tensor period =
      at::arange(1, std::min(count, kPeriod) + 1, output.options().dtype(at::kFloat))
          .square_()
          .sin_()
          .to(at::kBFloat16)
          .to(output.scalar_type());
  const at::Tensor flat =
      count <= kPeriod ? period : period.repeat({(count / kPeriod) + 1}).narrow(0, 0, count);
  return flat.view(output.sizes());
}

}  // namespace

Outputs DefinedOp::with_gradients(const Call& call, Run run) const {
  Operands operands;
  operands.attributes.assign(call.attributes.begin(), call.attributes.end());
  std::vector<at::Tensor> leaves;
  for (const at::Tensor* input : call.inputs) {
    const bool is_leaf = ((setting(call.attributes, kGrad) >> operands.inputs.size()) & 1) != 0;
    operands.inputs.push_back(is_leaf ? leaves.emplace_back(input->detach().requires_grad_())
                                      : *input);
  }
  const c10::AutoGradMode with_graph(!leaves.empty());
  Outputs results = run(operands.call());
  if (leaves.empty()) {
    return results;
  }
  std::vector<at::Tensor> cotangents;
  bool has_graph = false;
  for (const at::Tensor& result : results) {
    const bool is_differentiable = result.defined() && result.requires_grad();
    cotangents.push_back(is_differentiable ? cotangent_for(result) : at::Tensor());
    has_graph = has_graph || is_differentiable;
  }
  const std::vector<at::Tensor> gradients = gradients_of(results, cotangents, leaves);
  for (at::Tensor& result : results) {
    result = result.defined() ? result.detach() : result;
  }
  // Autograd takes a gradient in any layout, shared with another, or absent where it is zero.
  for (std::size_t i = 0; has_graph && i < leaves.size(); ++i) {
    const at::Tensor& gradient = gradients[i];
    if (!gradient.defined()) {
      results.push_back(at::zeros_like(leaves[i], {}, at::MemoryFormat::Contiguous));
      continue;
    }
    const auto is_shared = [&](const at::Tensor& other) {
      return other.defined() && other.is_alias_of(gradient);
    };
    const bool needs_copy = !gradient.is_contiguous() || std::ranges::any_of(results, is_shared) ||
                            std::ranges::any_of(operands.inputs, is_shared);
    results.push_back(needs_copy ? gradient.clone(at::MemoryFormat::Contiguous) : gradient);
  }
  return results;
}

Outputs DefinedOp::exercise(const Call& call, Run run) const {
  namespace autocast = at::autocast;
  const std::int64_t dtype = setting(call.attributes, kAutocast);
  if (dtype == 0) {
    return with_gradients(call, run);
  }
  return with_gradients(call, [&](const Call& inner) {
    const c10::DeviceType device = call.inputs.front()->device().type();
    const auto restore =
        c10::make_scope_exit([device, before = autocast::get_autocast_dtype(device),
                              cached = autocast::is_autocast_cache_enabled()] {
          autocast::set_autocast_enabled(device, false);
          autocast::set_autocast_dtype(device, before);
          autocast::set_autocast_cache_enabled(cached);
        });
    autocast::set_autocast_cache_enabled(false);  // it would keep the trial's tensors
    autocast::set_autocast_dtype(device, static_cast<at::ScalarType>(dtype));
    autocast::set_autocast_enabled(device, true);
    return run(inner);
  });
}

std::vector<Probe> DefinedOp::probes(const Case& /*c*/) const {
  return {{"normal data"}, {"small values"}, {"large values"}};
}

void DefinedOp::generate(const Case& c, int probe, Operands& operands,
                         at::Generator& random) const {
  // Small values show a missing epsilon, and large ones an exponential that overflows.
  const bool has_half = std::ranges::count(c.inputs, at::kHalf, &TensorSpec::dtype) > 0 ||
                        setting(c.attributes, kAutocast) == static_cast<std::int64_t>(at::kHalf);
  const double large = has_half ? 4 : 32;
  const double deviation = probe == kNormal ? 1 : probe == kLarge ? large : 1 / (4 * large);

  Operands views;
  views.attributes = c.attributes;
  for (const at::Tensor& input : operands.inputs) {
    const at::Tensor& view = views.inputs.emplace_back(input.defined() ? writable(input) : input);
    if (!view.defined()) {
      continue;
    }
    if (view.is_floating_point()) {
      view.normal_(0, deviation, random);
    } else if (view.element_size() == 1) {
      view.random_(random);
    } else {
      view.random_(0, 1 << 15, random);
    }
  }
  if (definition_.constrain) {
    definition_.constrain.run(arguments_of(views.call()));
  }
}

}  // namespace simmer::runtime
