// The truth of an op whose reference is in C++.

#include "runtime/custom/defined_op.h"

#include <ATen/ops/linspace.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <gmock/gmock.h>

#include "runtime/include/simmer/function.h"
#include "torch/csrc/jit/frontend/function_schema_parser.h"

namespace simmer::test {
namespace {

using Reference = at::Tensor (*)(const at::Tensor&);

at::Tensor truth_of(Reference reference, const at::Tensor& x) {
  const runtime::UserFunction function(Function(reference).value());
  const runtime::DefinedOp op({.schema = torch::jit::parseSchema("wave(Tensor x) -> Tensor"),
                               .reference = function,
                               .truth = function,
                               .constrain = runtime::UserFunction(c10::IValue()),
                               .example = "",
                               .fingerprint = ""});
  Operands operands;
  operands.inputs = {x};
  operands.attributes = {0, 0, 0};
  return op.reference(Case(), operands).front().value;
}

TEST(DefinedOpTruth, IsNotNarrowedByTheReference) {
  const at::Tensor x = at::randn({50}, at::kDouble);
  for (const Reference reference : std::initializer_list<Reference>{
           [](const at::Tensor& in) { return in.to(at::kBFloat16).sin(); },
           [](const at::Tensor& in) { return in.to(in.options().dtype(at::kFloat)).sin(); },
           [](const at::Tensor& in) { return in.type_as(at::ones({1}, at::kHalf)).sin(); },
           [](const at::Tensor& in) { return in.unsqueeze(0).sum(0, false, at::kHalf).sin(); }}) {
    EXPECT_TRUE(truth_of(reference, x).equal(x.sin()));
  }
  EXPECT_TRUE(truth_of([](const at::Tensor& in) { return in.mul(at::linspace(0, 1, 50)); }, x)
                  .equal(x.mul(at::linspace(0, 1, 50, at::kDouble))));
  EXPECT_EQ(x.to(at::kHalf).scalar_type(), at::kHalf);
}

TEST(DefinedOpTruth, KeepsTheDtypesOfAReferenceThatReadsBits) {
  const at::Tensor x = at::randn({50}, at::kDouble);
  const Reference bits = [](const at::Tensor& in) { return in.to(at::kHalf).view(at::kShort); };
  EXPECT_TRUE(truth_of(bits, x).equal(bits(x).to(at::kDouble)));
}

}  // namespace
}  // namespace simmer::test
