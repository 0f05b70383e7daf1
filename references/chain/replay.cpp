#include "references/chain/replay.h"

#include <ATen/Context.h>
#include <ATen/ScalarOps.h>
#include <ATen/ops/_fused_dropout.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/slice_backward.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <stdexcept>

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

void call_form(const Node& node, std::vector<Lanes>& slots,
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

at::Tensor first_column(const at::Tensor& tensor) {
  return tensor.dim() == 0 ? tensor : tensor.narrow(-1, 0, 1);
}

at::Tensor joined_parts(const Node& node, const std::vector<Lanes>& slots) {
  const at::Tensor& model = slots[node.operands[0]].front();
  const auto part = [&](int slot) {
    const auto [begin, end] = window_in_case(node, slot, model.size(-1));
    return slots[slot].front().slice(-1, begin, end);
  };
  if (node.used().size() == 2) {
    return at::cat({part(node.operands[0]), part(node.operands[1])}, -1);
  }
  const auto [begin, end] = window_in_case(node, node.operands[0], model.size(-1));
  return at::slice_backward(part(node.operands[0]), model.sizes(), -1, begin, end, 1);
}

/// The overload that the job calls would draw from the job's generator. This one has its kernel.
std::tuple<at::Tensor, at::Tensor> dropped_out(const at::Tensor& input, double chance) {
  at::Generator generator = at::globalContext()
                                .getAcceleratorHooksInterface(input.device().type())
                                .getNewGenerator(input.device().index());
  generator.set_current_seed(kPhiloxOfCases.seed);
  generator.set_offset(kPhiloxOfCases.offset);
  return at::_fused_dropout(input, 1 - chance, generator);
}

}  // namespace

std::pair<std::int64_t, std::int64_t> window_in_case(const Node& node, int slot,
                                                     std::int64_t columns) {
  constexpr std::int64_t kBorder = 3 * kWidestPack;
  if (node.used().size() == 1) {
    return {kWidestPack, kBorder};
  }
  return slot == node.operands[0] ? std::pair(std::int64_t{0}, kBorder)
                                  : std::pair(kBorder, columns);
}

void replay(const Program& program, const Node& node, std::vector<Lanes>& slots,
            std::span<const std::vector<double>> numbers, bool keeps_fp64) {
  const Function& function = *node.function;
  Lanes& result = slots[node.result];
  if (function.has(Function::kAddsRows)) {
    const at::Tensor& rows = slots[node.operands[0]].front();
    result = {(function.has(Function::kAverages) ? rows.mean(-1, true) : rows.sum(-1, true))
                  .expand_as(rows)};
  } else if (function.has(Function::kDropsOut)) {
    const auto [kept, mask] = dropped_out(slots[node.operands[0]].front(), numbers[0][0]);
    result = {kept};
    slots[node.mask] = {mask.view(at::kBool)};
  } else if (function.operands.starts_with('p')) {
    result = {joined_parts(node, slots)};
  } else if (program.slots[node.result].is_per_row()) {
    std::vector<Lanes> columns = slots;
    for (Lanes& lanes : columns) {
      std::ranges::transform(lanes, lanes.begin(), first_column);
    }
    call_form(node, columns, numbers, keeps_fp64);
    c10::DimVector sizes(columns[node.result].front().sizes());
    sizes.back() = program.columns;
    result = {columns[node.result].front().expand(sizes)};
  } else {
    call_form(node, slots, numbers, keeps_fp64);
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
    : program(program),
      call(call),
      extent(static_cast<Extent>(static_cast<int>(call.scalars.back()))),
      nodes(extent == kHead ? program.head_size() : static_cast<int>(program.nodes.size())),
      sizes((*std::ranges::find_if(call.inputs, &at::Tensor::dim))->sizes()) {
  const std::int64_t elements = c10::multiply_integers(sizes);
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
  const int writer = program.last_write(slot, nodes);
  return program.slots[slot].is_new && writer >= 0 && (extent != kUsual || program.is_kept(slot)) &&
         (!program.nodes[writer].function->has(Function::kAnchors) ||
          program.anchor->ports.result != Ports::kNone);
}

Outputs CaseCall::results() const {
  Outputs outputs;
  for (int slot = 0; slot < std::ssize(slots); ++slot) {
    for (const at::Tensor& tensor : returns(slot) ? slots[slot] : Lanes()) {
      outputs.push_back(program.slots[slot].is_per_row() ? first_column(tensor).contiguous()
                                                         : tensor);
    }
  }
  outputs.append(of_anchor_.begin(), of_anchor_.end());
  return outputs;
}

void CaseCall::run_anchor(const Plan& plan, Memory& memory) {
  const Anchor& anchor = *program.anchor;
  const Node& node = program.nodes[program.head_size()];
  const auto own_inputs = call.inputs.last(anchor.c.inputs.size());
  std::vector<const at::Tensor*> inputs(own_inputs.begin(), own_inputs.end());
  at::Tensor port;
  if (!node.used().empty() && !slots[node.operands[0]].empty()) {
    port =
        slots[node.operands[0]].front().as_strided(anchor.layout().sizes, anchor.layout().strides);
    inputs[anchor.ports.input] = &port;
  }
  const Call own{inputs, call.destinations.last(anchor.c.destinations.size()), anchor.c.attributes,
                 call.scalars.subspan(numbers.size(), call.scalars.size() - numbers.size() - 1)};
  of_anchor_ =
      anchor.c.op->exercise(own, [&](const Call& inner) { return plan.run(inner, memory); });
  if (const int index = anchor.ports.result; index != Ports::kNone) {
    if (index >= std::ssize(of_anchor_) || !of_anchor_[index].defined() ||
        of_anchor_[index].numel() != lengths[0] ||
        of_anchor_[index].scalar_type() != anchor.ports.result_dtype) {
      throw std::runtime_error("a chain's anchor has no such result");
    }
    slots[node.result] = {of_anchor_[index].as_strided(sizes, c10::contiguous_strides(sizes))};
    of_anchor_.erase(of_anchor_.begin() + index);
  }
}

}  // namespace simmer::chain
