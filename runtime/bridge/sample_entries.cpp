// Lets `simmer bench --compiled` trace any op's stock from Python. A line is "OP CASE".

#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "references/core/text.h"
#include "references/support/argument_check.h"
#include "runtime/bridge/entries.h"
#include "runtime/custom/defined_op.h"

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

/// Those tensors with ordinary data, and the scalars.
c10::IValue sample(Values in) {
  const Case c = case_of_line(in[0], in[1].toDevice());
  c10::List<std::optional<at::Tensor>> tensors;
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

const std::array kSampleEntries{
    Entry("sample(str line, Device device) -> Dict(str, Any)", sample),
    Entry("stock(str line, Tensor?[] tensors, float[] scalars) -> Tensor[]", run_stock)};

}  // namespace
}  // namespace simmer::runtime
