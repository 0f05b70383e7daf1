#include "kernels/attention/cuda/tiled/by_math.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <torch/csrc/autograd/function.h>

#include <utility>

#include "kernels/attention/math_result.h"
#include "references/ops/attention_dropout.h"

namespace simmer::kernels::tiled {
namespace {

/// From [batch, heads, tiles of queries, tiles of keys, elements], without the padding.
at::Tensor untiled(const at::Tensor& tiles, std::int64_t queries, std::int64_t keys) {
  return tiles.unflatten(-1, {::tiled::kSide, ::tiled::kSide})
      .transpose(3, 4)
      .flatten(4, 5)
      .flatten(2, 3)
      .narrow(2, 0, queries)
      .narrow(3, 0, keys);
}

at::Tensor flags_of(const at::Tensor& words) {
  constexpr int kBits = 32;
  return words.narrow(-1, 0, ::tiled::kWordsOfBits / 2)
      .unsqueeze(-1)
      .bitwise_right_shift(at::arange(kBits, words.options()))
      .bitwise_and(1)
      .to(at::kBool)
      .flatten(-2);
}

/// With the sizes of the call's mask.
at::Tensor additive_mask(const Passes& passes, const std::vector<at::Tensor>& saved) {
  if (saved[kBias].defined()) {
    return saved[kBias];
  }
  const at::Tensor& tiles = saved[kMaskTiles];
  const bool has_bias = passes.variant.has_bias != 0;
  const std::int64_t rows = passes.mask_strides[2] == 0 ? 1 : passes.mask_sizes[2];
  at::Tensor mask = untiled(has_bias ? tiles : flags_of(tiles), rows, passes.mask_sizes[3]);
  if (!has_bias) {
    mask = at::full(mask.sizes(), -kInfinity, saved[kQuery].options()).masked_fill_(mask, 0);
  }
  return mask.expand(passes.mask_sizes).reshape(passes.own_mask_sizes());
}

}  // namespace

std::vector<at::Tensor> gradients_by_math(const Passes& passes,
                                          const std::vector<at::Tensor>& saved,
                                          const at::Tensor& incoming, Passes::Scalars scalars,
                                          const std::array<bool, 4>& is_wanted) {
  Operands operands;
  operands.attributes = {0};
  operands.scalars = {scalars.scale};
  operands.inputs = {saved[kQuery], saved[kKey], saved[kValue], additive_mask(passes, saved)};
  // The saved copies take over the history of the job's tensors.
  for (std::size_t i = 0; i < is_wanted.size(); ++i) {
    at::Tensor& input = operands.inputs[i];
    input = input.variable_data();
    if (!c10::GradMode::is_enabled()) {
      input.set_requires_grad(is_wanted.at(i));
    } else if (const auto& edge = torch::autograd::get_current_node()->next_edge(i);
               edge.is_valid()) {
      torch::autograd::impl::set_gradient_edge(input, edge);
    }
  }
  const auto drop_out = [&](const at::Tensor& weights) {
    return saved[kKept].defined()
               ? weights.mul(untiled(flags_of(saved[kKept]), weights.size(2), weights.size(3)))
                     .div(1 - scalars.rate)
               : weights;
  };
  return gradients_by_autograd(std::move(operands), incoming, [&](const AttentionArguments& all) {
    return attend_in_steps(all, drop_out);
  });
}

}  // namespace simmer::kernels::tiled
