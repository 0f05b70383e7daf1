#include "runtime/fusion/overtaker.h"

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <algorithm>

namespace simmer::fusion {
namespace {

bool is_accumulating() {
  const auto node = torch::autograd::get_current_node();
  return dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get()) != nullptr;
}

/// Whether autograd is in the last node before a parameter.
bool is_next_to_parameter() {
  const auto node = torch::autograd::get_current_node();
  return node != nullptr && node->num_outputs() == 1 &&
         dynamic_cast<const torch::autograd::AccumulateGrad*>(node->next_edge(0).function.get()) !=
             nullptr;
}

}  // namespace

std::optional<Overtaker> Overtaker::of(std::span<const Callee> callees,
                                       const chain::Invocation& call,
                                       const Instruction* instruction, c10::DispatchKey backend,
                                       const void* last) {
  const at::TensorList first = call.arguments[0].tensors;
  if (instruction != nullptr && call.dtype != at::ScalarType::Undefined) {
    // A convolution's weight has more dimensions, like the activations whose casts join runs.
    const bool is_weight =
        first[0].dim() <= 2 || (is_next_to_parameter() && first[0].is_non_overlapping_and_dense());
    return is_weight ? std::optional(Overtaker(call, true)) : std::nullopt;
  }
  const chain::Function& function = *callees[0].function;
  if (callees[0].target != chain::Form::kInPlace || function.has(chain::Function::kOnLists) ||
      first.empty() || !is_plain(first[0], backend)) {
    return std::nullopt;
  }
  const auto is_beside_first = [&](const chain::Invocation::Argument& argument) {
    return argument.tensors.empty() || (is_plain(argument.tensors[0], backend) &&
                                        argument.tensors[0].device() == first[0].device());
  };
  const auto is_last = [&](const chain::Invocation::Argument& argument) {
    return !argument.tensors.empty() && first_byte(argument.tensors[0]) == last;
  };
  const bool overtakes =
      instruction != nullptr
          ? std::any_of(call.arguments.begin() + 1, call.arguments.end(), is_last) &&
                is_accumulating()
          : InFunctionalOp::active() && c10::isIntegralType(first[0].scalar_type(), false) &&
                std::ranges::all_of(call.arguments, is_beside_first);
  return overtakes ? std::optional(Overtaker(call, false)) : std::nullopt;
}

Ranges Overtaker::reads() const {
  Ranges ranges;
  for (const chain::Invocation::Argument& argument : call_->arguments) {
    for (const at::Tensor& tensor : argument.tensors) {
      ranges.add(tensor);
    }
  }
  ranges.sort();
  return ranges;
}

Ranges Overtaker::writes() const {
  Ranges ranges;
  ranges.add(is_cast_ ? call_->results[0] : first());
  return ranges;
}

}  // namespace simmer::fusion
