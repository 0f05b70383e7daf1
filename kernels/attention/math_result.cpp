#include "kernels/attention/math_result.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <utility>

namespace simmer::kernels {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct MathResult : torch::autograd::Function<MathResult> {
  static constexpr int kArguments = 7;

  static Tensor forward(AutogradContext* context, const Tensor& fused, const Tensor& query,
                        const Tensor& key, const Tensor& value, const std::optional<Tensor>& mask,
                        bool causal, double scale) {
    context->save_for_backward({query, key, value, mask.value_or(Tensor())});
    context->saved_data["causal"] = causal;
    context->saved_data["scale"] = scale;
    return fused.clone(at::MemoryFormat::Contiguous);
  }

  // The gradient takes the fused backend's way, unless it must be differentiable itself.
  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    variable_list outgoing(kArguments);
    if (!c10::GradMode::is_enabled()) {
      outgoing.front() = incoming.front();
      return outgoing;
    }
    Operands operands;
    operands.attributes = {context->saved_data["causal"].toBool() ? 1 : 0};
    operands.scalars = {context->saved_data["scale"].toDouble()};
    operands.inputs = context->get_saved_variables();
    const variable_list gradients = gradients_by_autograd(
        std::move(operands), incoming.front(),
        [](const AttentionArguments& saved) { return saved.attend(Attention::Backend::math); });
    std::ranges::copy(gradients, outgoing.begin() + 1);
    return outgoing;
  }
};

}  // namespace

Tensor as_math_result(const Tensor& fused, const AttentionArguments& arguments) {
  if (!fused.requires_grad()) {
    return fused.contiguous();
  }
  return MathResult::apply(fused, arguments.query, arguments.key, arguments.value, arguments.mask,
                           arguments.causal, arguments.scale);
}

variable_list gradients_by_autograd(Operands operands, const Tensor& incoming,
                                    c10::function_ref<Tensor(const AttentionArguments&)> attend) {
  const bool makes_graph = c10::GradMode::is_enabled();
  const c10::AutoGradMode with_graph(true);
  const auto is_leaf = [](const Tensor& input) { return input.defined() && input.requires_grad(); };
  variable_list leaves;
  for (Tensor& input : operands.inputs) {
    if (is_leaf(input)) {
      input = leaves.emplace_back(input.alias());  // one tensor may be several of the operands
    }
  }
  const Tensor result = attend(AttentionArguments(operands.call()));
  const variable_list found =
      torch::autograd::grad({result}, leaves, {incoming}, makes_graph, makes_graph);
  variable_list gradients;
  auto next = found.begin();
  for (const Tensor& input : operands.inputs) {
    gradients.push_back(is_leaf(input) ? *next++ : Tensor());
  }
  return gradients;
}

}  // namespace simmer::kernels
