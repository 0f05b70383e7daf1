#include "runtime/custom/case_settings.h"

#include <ATen/Context.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/GradMode.h>

#include <array>
#include <stdexcept>

#include "references/core/op.h"
#include "references/core/registry.h"
#include "references/core/text.h"
#include "references/ops/attention_case.h"

namespace simmer::runtime {

Case parse_case(std::string_view line, c10::Device device) {
  const auto [name, text] = split_once(line, ' ');
  const Op* const op = Registry::built_in().find_op(name);
  if (op == nullptr) {
    throw std::invalid_argument("there is no op '" + std::string(name) + "'");
  }
  Case c = Case::parse(*op, device, text);
  if (!op->accepts(c)) {
    throw std::invalid_argument("the op does not accept this case");
  }
  return c;
}

void apply_settings(const Case& c) {
  at::Context& context = at::globalContext();
  // Other ops multiply matrices too, and must not inherit the settings of an earlier product.
  context.setAllowTF32CuBLAS(false);
  context.setAllowFP16ReductionCuBLAS(true);
  context.setAllowBF16ReductionCuBLAS(true);
  context.setAllowFP16AccumulationCuBLAS(false);
  context._setSMCarveout_EXPERIMENTAL(std::nullopt);
  c.op->apply_settings(c);
  if (!c.op->settings_hold(c)) {
    throw std::invalid_argument("torch cannot have the settings that this case names");
  }
}

Case as_met_here(Case c) {
  if (c.op->family() != "attention") {
    return c;
  }
  apply_settings(c);
  const Attention attention(c);
  const c10::AutoGradMode with_graph(true);
  std::array<at::Tensor, 4> inputs;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (const TensorSpec& spec = c.inputs[i]; spec.defined()) {
      inputs[i] =
          at::empty_strided(spec.sizes, spec.strides, at::dtype(spec.dtype).device(c.device))
              .set_requires_grad(i < attention.gradients);
    }
  }
  const auto& [query, key, value, mask] = inputs;
  constexpr double kAnyDropout = 0.1;
  c.attributes[Attention::kStock] = at::_fused_sdp_choice(
      query, key, value, mask.defined() ? std::optional(mask) : std::nullopt,
      attention.dropout ? kAnyDropout : 0, attention.causal, std::nullopt, attention.is_grouped());
  if (!c.op->accepts(c)) {
    throw std::invalid_argument("on this device the case is left to stock");
  }
  return c;
}

}  // namespace simmer::runtime
