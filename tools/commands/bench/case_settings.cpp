#include "tools/commands/bench/case_settings.h"

#include <ATen/Context.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/GradMode.h>

#include <array>
#include <stdexcept>

#include "references/ops/attention_case.h"
#include "references/ops/convolution.h"
#include "references/support/product.h"

namespace simmer::helper {
namespace {

void apply_reduction(std::int64_t option, at::Context& context) {
  using enum at::CuBLASReductionOption;
  const auto reduction = static_cast<at::CuBLASReductionOption>(option);
  const bool may_reduce = reduction == AllowReducedPrecisionWithSplitK;
  const bool may_split_k = reduction != DisallowReducedPrecisionDisallowSplitK;
  context.setAllowFP16ReductionCuBLAS(may_reduce, may_split_k);
  context.setAllowBF16ReductionCuBLAS(may_reduce, may_split_k);
}

void apply_to_products(const Case& c, at::Context& context) {
  constexpr std::int64_t kSumsInFp16 = 4;
  const std::int64_t mode = c.attributes[Product::kStockMode];
  const auto carveout = static_cast<std::int32_t>(c.attributes[Product::kCarveout]);
  context.setAllowTF32CuBLAS(c.attributes[Product::kTf32] != 0);
  apply_reduction(mode % kSumsInFp16, context);
  context.setAllowFP16AccumulationCuBLAS(mode >= kSumsInFp16);
  context._setSMCarveout_EXPERIMENTAL(carveout > 0 ? std::optional(carveout) : std::nullopt);
}

void apply_to_convolutions(const Case& c, at::Context& context) {
  context.setAllowTF32CuDNN(c.attributes[Convolution::kTf32] != 0);
  context.setDeterministicCuDNN(c.attributes[Convolution::kDeterministic] != 0);
  apply_reduction(c.attributes[Convolution::kReduction], context);
}

void apply_to_attention(const Case& c, at::Context& context) {
  using enum at::SDPBackend;
  const Attention attention(c);
  context.setSDPUseMath(attention.allows(math));
  context.setSDPUseFlash(attention.allows(flash_attention));
  context.setSDPUseMemEfficient(attention.allows(efficient_attention));
  context.setSDPUseCuDNN(attention.allows(cudnn_attention));
  context.setAllowTF32CuBLAS((c.attributes[Attention::kMathMode] & 1) != 0);
  context.setAllowFP16BF16ReductionMathSDP((c.attributes[Attention::kMathMode] & 2) != 0);
}

/// Other ops multiply matrices too, and must not inherit the settings of an earlier product.
void restore_cublas(at::Context& context) {
  context.setAllowTF32CuBLAS(false);
  context.setAllowFP16ReductionCuBLAS(true);
  context.setAllowBF16ReductionCuBLAS(true);
  context.setAllowFP16AccumulationCuBLAS(false);
  context._setSMCarveout_EXPERIMENTAL(std::nullopt);
}

}  // namespace

void apply_settings(const Case& c) {
  at::Context& context = at::globalContext();
  restore_cublas(context);
  if (const std::string family = c.op->family(); family == "matmul") {
    apply_to_products(c, context);
  } else if (family == "convolution") {
    apply_to_convolutions(c, context);
  } else if (family == "attention") {
    apply_to_attention(c, context);
  }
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

}  // namespace simmer::helper
