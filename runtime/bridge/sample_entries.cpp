// Lets the commands' Python programs run a case by its line, which is "OP CASE".

#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "references/core/bypass.h"
#include "references/core/text.h"
#include "references/support/argument_check.h"
#include "runtime/bridge/entries.h"
#include "runtime/bridge/examination.h"
#include "runtime/custom/case_settings.h"
#include "runtime/custom/case_tuner.h"
#include "runtime/custom/defined_op.h"
#include "runtime/instance.h"

namespace simmer::runtime {
namespace {

Case case_of_line(const c10::IValue& line, c10::Device device) {
  const auto [name, text] = split_once(line.toStringRef(), ' ');
  return Case::parse(op_named(name), device, text);
}

/// A case's operands, from its inputs followed by the destinations that are no inputs.
Operands operands_of(const Case& c, c10::function_ref<at::Tensor(const TensorSpec&)> next) {
  Operands operands;
  operands.attributes = c.attributes;
  std::ranges::transform(c.inputs, std::back_inserter(operands.inputs), next);
  for (const auto& [spec, alias] : c.destinations) {
    operands.destinations.push_back(alias == Destination::kSeparate ? next(spec)
                                                                    : operands.inputs[alias]);
  }
  return operands;
}

/// With ordinary data. `tensors` gets them in the order of operands_of().
Operands generated(const Case& c, c10::List<std::optional<at::Tensor>>& tensors) {
  Operands operands = operands_of(c, [&](const TensorSpec& spec) {
    at::Tensor tensor;
    if (spec.defined()) {
      const std::int64_t offset = spec.alignment % kFullAlignment / spec.element_size();
      tensor = at::empty({offset + spec.span()}, at::dtype(spec.dtype).device(c.device))
                   .as_strided(spec.sizes, spec.strides, offset)
                   .detach();
    }
    tensors.push_back(as_optional(tensor));
    return tensor;
  });
  at::Generator random =
      at::globalContext().defaultGenerator(c.device.is_meta() ? c10::kCPU : c.device);
  c.op->generate(c, 0, operands, random);
  return operands;
}

c10::IValue sample(Values in) {
  const Case c = case_of_line(in[0], in[1].toDevice());
  c10::List<std::optional<at::Tensor>> tensors;
  const Operands operands = generated(c, tensors);
  const auto gradients = gradient_attribute(*c.op);
  return row_of({{"tensors", tensors},
                 {"scalars", operands.scalars},
                 {"has_gradient", gradients && c.attributes[*gradients] != 0}});
}

/// The results that are there.
c10::IValue run_stock(Values in) {
  const Case c = case_of_line(in[0], c10::kCPU);
  std::size_t next = 0;
  Operands operands = operands_of(c, [&](const TensorSpec& /*spec*/) {
    return in[1].toListRef().at(next++).toOptional<at::Tensor>().value_or(at::Tensor());
  });
  operands.scalars = in[2].toDoubleVector();
  std::vector<at::Tensor> results;
  std::ranges::copy_if(c.op->stock(operands.call()), std::back_inserter(results),
                       &at::Tensor::defined);
  return results;
}

tuner::Tuner& required_tuner() {
  const auto instance = active_instance();
  TORCH_CHECK(instance, "Simmer is not running in this process");
  return instance->tuner;
}

/// Leaves torch with the settings that the case names.
c10::IValue examine_line(Values in) {
  const Bypass bypass;
  const Case c = parse_case(in[0].toStringRef(), in[1].toDevice());
  apply_settings(c);
  c10::List<std::optional<at::Tensor>> tensors;
  Operands operands = generated(c, tensors);
  const Sample operands_of_case(c, operands.call());
  return examine(required_tuner(), operands_of_case,
                 {in[4].toBool(), in[2].toBool(), in[3].toStringRef()});
}

/// A message as it is sent: its kind in one byte, and then its text.
c10::IValue answer_warm(Values in) {
  using Message = CaseTuner::Message;
  const Bypass bypass;
  const std::string& request = in[0].toStringRef();
  const Message answer =
      CaseTuner(required_tuner(), in[1].toDevice())
          .answer({static_cast<Message::Kind>(request.at(0)), request.substr(1)});
  return static_cast<char>(answer.kind) + answer.text;
}

const std::array kSampleEntries{
    Entry("examine_line(str line, Device device, bool timed, str implementation, bool validated) "
          "-> Dict(str, Any)[]",
          examine_line),
    Entry("warm(str request, Device device) -> str", answer_warm),
    Entry("sample(str line, Device device) -> Dict(str, Any)", sample),
    Entry("stock(str line, Tensor?[] tensors, float[] scalars) -> Tensor[]", run_stock)};

}  // namespace
}  // namespace simmer::runtime
