#include "kernels/attention/math_result.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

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
    const auto is_leaf = [](const Tensor& input) {
      return input.defined() && input.requires_grad();
    };
    variable_list leaves;
    for (Tensor& input : operands.inputs) {
      if (is_leaf(input)) {
        input = leaves.emplace_back(input.alias());  // one tensor may be several of the operands
      }
    }
    const Tensor result = AttentionArguments(operands.call()).attend(Attention::Backend::math);
    const variable_list gradients = torch::autograd::grad({result}, leaves, incoming, true, true);
    auto gradient = gradients.begin();
    for (std::size_t i = 0; i < operands.inputs.size(); ++i) {
      if (is_leaf(operands.inputs[i])) {
        outgoing[i + 1] = *gradient++;
      }
    }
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

}  // namespace simmer::kernels
