// The ops that take whole lists: fused_adam and foreach_norm.

#include "references/support/whole_lists.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <fmt/format.h>

#include "helpers.h"
#include "references/ops/fused_adam.h"
#include "tuner/validation/shadow.h"

namespace simmer::test::lists {
namespace {

std::string adam_text(const char* list, int tensors, const char* options, const char* attributes) {
  return fmt::format("{0} {0} {0} {0} f32[{1}] {2} -> #0 #1 #2 #3 {3}", list, tensors, options,
                     attributes);
}

class WholeListKernels : public KernelTest {
 protected:
  static Case adam(const char* list, int tensors, const char* options, const char* attributes) {
    return Case::parse(op_named("fused_adam"), device(),
                       adam_text(list, tensors, options, attributes));
  }
  static Case norm(const char* text) {
    return Case::parse(op_named("foreach_norm"), device(), text);
  }
};

TEST_P(WholeListKernels, AdamInEachConfiguration) {
  expect_served({adam("f32[2000003]", 96, "none none none", "decoupled=1"),
                 adam("bf16[2000003]", 160, "none none none", "decoupled=1")},
                5);
}

TEST_P(WholeListKernels, AdamWithEachOption) {
  expect_served({adam("f32[300001]", 8, "f32[] f32[] f32[]", "decoupled=1 maximizes=1"),
                 adam("f16[300001]", 76, "none f32[] f32[]", ""),
                 adam("bf16[300001]@2", 1, "f32[] none none", "maximizes=1"),
                 adam("f32[300001]", 77, "none none f32[]", "")},
                1);
}

TEST_P(WholeListKernels, Norms) {
  expect_served({norm("f32[30000001] tensors=144"), norm("bf16[80000000] tensors=8"),
                 norm("f16[200000]@2 tensors=282")},
                3);
}

INSTANTIATE_TEST_SUITE_P(On, WholeListKernels, testing::Values(c10::kCUDA), device_name);

TEST(WholeLists, PartsCoverTheTensorAndSomeAreRaggedOrMisaligned) {
  const at::Tensor whole = at::arange(5001, at::kFloat).slice(0, 4);
  for (const int count : {1, 2, 8, 96}) {
    const std::vector<at::Tensor> parts = whole_lists::cut(whole, count);
    EXPECT_EQ(parts.size(), count);
    EXPECT_TRUE(at::cat(parts).equal(whole));
  }
  const std::vector<at::Tensor> parts = whole_lists::cut(whole, 8);
  EXPECT_NE(parts[0].numel() % 4, 0);
  EXPECT_LT(TensorSpec::of(parts[1]).alignment, kFullAlignment);
  EXPECT_EQ(TensorSpec::of(parts[7]).alignment, kFullAlignment);
}

TEST(WholeLists, EachRepresentativeCanBeCut) {
  for (const whole_lists::Size size : {whole_lists::Size{1, 1}, {1000, 1000}, {1LL << 33, 300}}) {
    EXPECT_TRUE(size.representative().can_be_cut());
  }
}

TEST(WholeLists, TheReferenceOfAdamIsItsDefinition) {
  const Case c = Case::parse(op_named("fused_adam"), c10::kCPU,
                             adam_text("f32[64]", 1, "none none none", "decoupled=1"));
  tuner::Shadow data(c);
  at::Generator random = tuner::make_processor(c10::kCPU)->make_generator(1);
  c.op->generate(c, 0, data.operands(), random);
  const std::vector<at::Tensor>& in = data.operands().inputs;
  const std::vector<double>& scalars = data.operands().scalars;
  const auto corrected = [&](int list, const at::Tensor& term, int beta) {
    return in[list].lerp(term, 1 - scalars[beta]) /
           (1 - std::pow(scalars[beta], in[AdamCall::kSteps].item<double>()));
  };
  const at::Tensor& gradient = in[AdamCall::kGradients];
  const at::Tensor direction =
      corrected(AdamCall::kAverages, gradient, AdamCall::kBeta1) /
      (corrected(AdamCall::kSquares, gradient.square(), AdamCall::kBeta2).sqrt() +
       scalars[AdamCall::kEpsilon]);
  const at::Tensor expected =
      in[0] - scalars[AdamCall::kRate] * (direction + scalars[AdamCall::kDecay] * in[0]);
  EXPECT_TRUE(c.op->reference(c, data.operands()).at(0).value.allclose(expected, 1e-4, 1e-5));
}

TEST(WholeLists, TheReferenceOfTheNormsAgreesWithStock) {
  const Case c = Case::parse(op_named("foreach_norm"), c10::kCPU, "f32[999] tensors=8");
  tuner::Shadow data(c);
  at::Generator random = tuner::make_processor(c10::kCPU)->make_generator(1);
  c.op->generate(c, 0, data.operands(), random);
  const Outputs norms =
      c.op->exercise(data.operands().call(), [&](const Call& call) { return c.op->stock(call); });
  const std::vector<Truth> truths = c.op->reference(c, data.operands());
  ASSERT_EQ(norms.size(), 8);
  for (std::size_t i = 0; i < norms.size(); ++i) {
    EXPECT_TRUE(norms[i].allclose(truths.at(i).value));
  }
}

}  // namespace
}  // namespace simmer::test::lists
