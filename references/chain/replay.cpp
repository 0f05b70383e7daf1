#include "references/chain/replay.h"

#include <ATen/ScalarOps.h>

#include <algorithm>

namespace simmer::chain {
namespace {

/// A node's operand, or the tensor that it writes, as the argument of this type.
c10::IValue boxed_operand(const c10::Type& type, const Lanes* tensors,
                          const std::vector<double>* numbers) {
  const bool is_list = type.kind() == c10::TypeKind::ListType;
  if (tensors != nullptr) {
    return is_list ? c10::IValue(*tensors) : c10::IValue(tensors->front());
  }
  if (is_list) {
    return std::vector<c10::Scalar>(numbers->begin(), numbers->end());
  }
  return type.kind() == c10::TypeKind::TensorType
             ? c10::IValue(at::native::wrapped_scalar_tensor(numbers->front()))
             : c10::IValue(numbers->front());
}

}  // namespace

void replay(const Node& node, std::vector<Lanes>& slots,
            std::span<const std::vector<double>> numbers, bool keeps_fp64) {
  const Function& function = *node.function;
  Lanes& result = slots[node.result];
  const Form& form = *node.form(result.empty());
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(
      form.name.name.c_str(), form.name.overload_name.c_str());
  const std::vector<c10::Argument>& parameters = op.schema().arguments();

  torch::jit::Stack stack;
  const auto push = [&](const Lanes* tensors, const std::vector<double>* number) {
    stack.push_back(boxed_operand(*parameters.at(stack.size()).type(), tensors, number));
  };
  if (function.has(Function::kOverwrites)) {
    push(&result, nullptr);
  }
  const std::vector<double>* number = numbers.data();
  for (const int slot : node.used()) {
    slot == Node::kNumber ? push(nullptr, number++) : push(&slots[slot], nullptr);
  }
  if (function.has(Function::kSwaps)) {
    std::swap(stack[0], stack[1]);
  }
  while (stack.size() < parameters.size()) {
    const c10::Argument& parameter = parameters[stack.size()];
    if (parameter.is_out()) {
      push(&result, nullptr);
    } else if (parameter.name() == "dtype") {
      stack.emplace_back(keeps_fp64 ? at::kDouble : function.dtype);
    } else if (!function.word.empty()) {
      stack.emplace_back(function.word);
    } else {
      stack.push_back(parameter.default_value().value_or(c10::IValue()));
    }
  }
  op.callBoxed(stack);
  if (result.empty()) {
    result = stack[0].isTensor() ? Lanes{stack[0].toTensor()} : stack[0].toTensorVector();
  }
}

std::vector<std::int64_t> CaseCall::lane_lengths(std::int64_t elements) {
  // One lane ends within a pack, so that the next one is misaligned.
  constexpr std::int64_t kRagged = 13;
  constexpr std::int64_t kMisaligned = 1003;
  const std::int64_t half = elements / (2 * kWidestPack) * kWidestPack;
  return {half, kRagged, kMisaligned, elements - half - kRagged - kMisaligned};
}

CaseCall::CaseCall(const Program& program, const Call& call)
    : program(program), returns_all(call.scalars.back() != 0) {
  const auto shaped = std::ranges::find_if(call.inputs, [](auto* each) { return each->dim() > 0; });
  const std::int64_t elements = (*shaped)->numel();
  lengths = program.is_on_lists() ? lane_lengths(elements) : std::vector{elements};

  const std::vector<int> places = program.places();
  for (int slot = 0; slot < std::ssize(places); ++slot) {
    Lanes& lanes = slots.emplace_back();
    if (!program.slots[slot].is_new) {
      const at::Tensor& whole =
          *(program.is_loaded(slot) ? call.inputs : call.destinations)[places[slot]];
      lanes =
          program.is_on_lists() && whole.dim() > 0 ? whole.split_with_sizes(lengths) : Lanes{whole};
    }
  }
  for (const Node& node : program.nodes) {
    for (std::size_t i = 0; i < node.used().size(); ++i) {
      if (node.operands[i] == Node::kNumber) {
        const double number = call.scalars[numbers.size()];
        std::vector<double>& lanes = numbers.emplace_back(1, number);
        while (node.function->operands[i] == 'e' && lanes.size() < lengths.size()) {
          lanes.push_back(lanes.back() + number);
        }
      }
    }
  }
}

bool CaseCall::returns(int slot) const {
  return program.slots[slot].is_new && (returns_all || program.is_kept(slot));
}

}  // namespace simmer::chain
