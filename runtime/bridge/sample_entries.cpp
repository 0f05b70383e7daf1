// Lets `simmer bench --compiled` trace any op's stock from Python. A line is "OP CASE".

#include <ATen/Context.h>

#include <algorithm>

#include "references/core/text.h"
#include "references/support/argument_check.h"
#include "runtime/bridge/entries.h"
#include "runtime/custom/defined_op.h"
#include "tuner/validation/shadow.h"

namespace simmer::runtime {
namespace {

Case case_of_line(const c10::IValue& line, c10::Device device) {
  const auto [name, text] = split_once(line.toStringRef(), ' ');
  return Case::parse(op_named(name), device, text);
}

/// Ordinary data: the inputs followed by the destinations, and the scalars.
c10::IValue sample(Values in) {
  const Case c = case_of_line(in[0], in[1].toDevice());
  tuner::Shadow shadow(c);
  Operands& operands = shadow.operands();
  at::Generator random = at::globalContext().defaultGenerator(c.device);
  c.op->generate(c, 0, operands, random);
  c10::List<std::optional<at::Tensor>> tensors;
  for (const auto* list : {&operands.inputs, &operands.destinations}) {
    for (const at::Tensor& tensor : *list) {
      tensors.push_back(as_optional(tensor));
    }
  }
  const auto gradients = gradient_attribute(*c.op);
  return row_of({{"tensors", tensors},
                 {"scalars", operands.scalars},
                 {"has_gradient", gradients && c.attributes[*gradients] != 0}});
}

/// The results that are there.
c10::IValue run_stock(Values in) {
  const Case c = case_of_line(in[0], c10::kCPU);
  Operands operands;
  operands.attributes = c.attributes;
  operands.scalars = in[2].toDoubleVector();
  for (const c10::IValue& tensor : in[1].toListRef()) {
    (operands.inputs.size() < c.inputs.size() ? operands.inputs : operands.destinations)
        .push_back(tensor.isNone() ? at::Tensor() : tensor.toTensor());
  }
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
