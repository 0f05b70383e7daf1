#include "references/attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/util/ScopeExit.h>

#include <random>

#include "support/conformance.h"
#include "support/devices.h"
#include "support/planted.h"

namespace simmer::test {
namespace {

using Backend = Attention::Backend;

/// An operand as a linear layer leaves it: tokens outside heads, among `parts` such operands.
std::string projected(at::ScalarType dtype, std::array<std::int64_t, 4> sizes, int parts = 1) {
  const auto [batch, heads, tokens, width] = sizes;
  const std::int64_t row = parts * heads * width;
  return TensorSpec{dtype, {batch, heads, tokens, width}, {tokens * row, width, row, 1}}.text() +
         " ";
}

std::string thrice(const std::string& operand) { return operand + operand + operand; }

class AttentionKernels : public OnEachDevice {
 protected:
  void SetUp() override {
    if (GetParam() == c10::kCPU) {
      GTEST_SKIP() << "the backends exist only on a GPU";
    }
    OnEachDevice::SetUp();
  }

  /// Completes the case with the backend that torch picks here, and checks that Op::stock gives
  /// what torch's composite does.
  static std::string with_stock(const std::string& text, tuner::TrialContext& context) {
    const Op& op = attention_op();
    Case c = Case::parse(op, device(), text);
    tuner::Shadow data = tuner::Validator(c, context, 1).generate(0);
    const auto composite = [&](const Call& call) -> Outputs {
      const auto [query, key, value, mask, causal, scale, dropout] = AttentionArguments(call);
      c.attributes[Attention::kStock] =
          at::_fused_sdp_choice(query, key, value, mask, dropout, causal, scale, true);
      return {
          at::scaled_dot_product_attention(query, key, value, mask, dropout, causal, scale, true)};
    };
    const Outputs expected = op.exercise(data.operands().call(), composite);
    c.attributes[Attention::kDisabled] = Attention::disabled_backends();
    data.operands().attributes = c.attributes;
    const Outputs found =
        op.exercise(data.operands().call(), [&](const Call& call) { return op.stock(call); });
    EXPECT_TRUE(found.front().equal(expected.front())) << c.text();
    for (std::size_t i = 0; i < found.size(); ++i) {
      EXPECT_EQ(found[i].strides(), expected[i].strides()) << c.text();
    }
    return c.text();
  }

  static void expect_served(std::initializer_list<std::string> cases) {
    in_trial([&](auto& context) {
      for (const std::string& text : cases) {
        EXPECT_GT(expect_conformance(attention_op(), with_stock(text, context), context), 0)
            << text;
      }
    });
  }

  static auto without_cudnn() {
    at::globalContext().setSDPUseCuDNN(false);
    return c10::make_scope_exit([] { at::globalContext().setSDPUseCuDNN(true); });
  }
};

TEST_P(AttentionKernels, LayoutsAndDtypes) {
  expect_served({thrice("bf16[1,2,128,64] ") + "none gradients=3",
                 thrice(projected(at::kBFloat16, {1, 2, 128, 64}, 3)) + "none gradients=3",
                 thrice(projected(at::kHalf, {3, 4, 49, 64})) + "none gradients=3 causal=1"});
}

TEST_P(AttentionKernels, GroupedAndSharedHeads) {
  const std::string key = projected(at::kBFloat16, {4, 8, 1237, 64});
  expect_served(
      {projected(at::kBFloat16, {4, 32, 1237, 64}) + key + key + "none causal=1 gradients=3",
       "bf16[2,8,1,128] bf16[2,2,300,128] bf16[2,2,300,128] none",
       "f16[2,4,70,32] f16[2,4,70,32]:[2240,0,32,1] f16[2,4,70,32]:[2240,0,32,1] none "
       "gradients=3"});
}

TEST_P(AttentionKernels, UnequalLengthsAndWidths) {
  expect_served({"bf16[2,4,100,64] bf16[2,4,260,64] bf16[2,4,260,64] none causal=1 gradients=3",
                 "bf16[2,4,130,96] bf16[2,4,130,96] bf16[2,4,130,64] none gradients=3",
                 thrice("f16[2,4,90,36] ") + "none gradients=3"});
}

TEST_P(AttentionKernels, MasksAndBiases) {
  const std::string operands = thrice(projected(at::kBFloat16, {3, 4, 77, 64}));
  expect_served({operands + "bool[3,1,77,77]:[77,77,0,1] gradients=3",
                 operands + "bool[77,77] gradients=3", operands + "bf16[1,4,77,77] gradients=3",
                 thrice("f16[2,4,128,64] ") + "f16[2,1,128,128] gradients=3",
                 thrice("bf16[3,4,77,64] ") + "bool[4,77,77] gradients=3"});
}

TEST_P(AttentionKernels, BiasWithAGradient) {
  expect_served({thrice("bf16[8,3,17,32] ") + "bf16[1,3,17,17] gradients=4",
                 thrice("bf16[2,4,64,32] ") + "bf16[1,4,64,64]:[4,1,256,4] gradients=4"});
}

TEST_P(AttentionKernels, WhereStockFallsToMath) {
  expect_served({thrice("bf16[2,4,100,20] ") + "bool[2,1,100,100] gradients=3",
                 thrice("bf16[2,4,100,32]:[12800,3200,1,100] ") + "none"});
}

TEST_P(AttentionKernels, WhereStockTakesAnotherBackend) {
  const auto restore = without_cudnn();
  expect_served({thrice("bf16[2,4,200,64] ") + "none causal=1 gradients=3",
                 thrice("bf16[9,4,33,64] ") + "bool[9,1,1,33] gradients=3",
                 thrice("f32[9,4,17,64] ") + "none gradients=3"});
}

TEST_P(AttentionKernels, ScoresPast32Bits) {
  expect_served({thrice("bf16[1,130,4096,32] ") + "none causal=1"});
}

TEST_P(AttentionKernels, RandomCases) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same cases on every run
  const auto pick = [&](auto... options) {
    return std::array{options...}.at(random() % sizeof...(options));
  };
  for (int i = 0; i < 8; ++i) {
    const auto dtype = pick(at::kBFloat16, at::kHalf);
    const std::array sizes{pick(1, 3), pick(1, 3), pick(1, 4), pick(2, 17, 65, 300),
                           pick(32, 80, 128)};
    const auto [batch, heads, group, tokens, width] = sizes;
    const std::string key = projected(dtype, {batch, heads, tokens, width}, pick(1, 2));
    std::string text = projected(dtype, {batch, std::int64_t{heads} * group, tokens, width});
    text += key + key + pick("none", "none causal=1");
    text += pick("", " gradients=3", " gradients=3");
    expect_served({text});
  }
}

INSTANTIATE_TEST_SUITE_P(On, AttentionKernels, each_device(), device_name);

/// On the CPU the math backend is stock, which is enough to try the op's own logic.
class AttentionOp : public OnEachDevice {
 protected:
  /// Whether the math backend passes in fp64, once `change` has altered its arguments.
  static bool passes(const std::string& text, void (*change)(AttentionArguments&)) {
    const Case c = Case::parse(attention_op(), device(), text);
    EXPECT_TRUE(attention_op().accepts(c));
    const PlantedPlan plan([&](const Call& call, Memory& /*memory*/) -> Outputs {
      AttentionArguments arguments(call);
      for (at::Tensor* operand : {&arguments.query, &arguments.key, &arguments.value}) {
        *operand = operand->to(at::kDouble);
      }
      change(arguments);
      return {arguments.attend(Backend::math).to(at::kFloat)};
    });
    bool has_passed = false;
    in_trial([&](auto& context) {
      has_passed = !tuner::Validator(c, context, 1).on_generated_data(plan, false);
    });
    return has_passed;
  }
};

TEST_P(AttentionOp, TheReferenceAgreesWithAutograd) {
  const Op& op = attention_op();
  // The first is long enough for two bands of queries.
  for (const char* text :
       {"f64[1,4,520,2] f64[1,2,4100,2] f64[1,2,4100,2] none causal=1 gradients=3",
        "f64[2,6,9,4] f64[2,3,7,4] f64[2,3,7,6] f64[2,1,1,7] gradients=4",
        "f64[2,2,9,4] f64[2,2,7,4] f64[2,2,7,3] bool[9,7] gradients=3"}) {
    const Case c = Case::parse(op, device(), text);
    in_trial([&](auto& context) {
      tuner::Shadow data = tuner::Validator(c, context, 1).generate(0);
      const Outputs expected =
          op.exercise(data.operands().call(), [&](const Call& call) { return op.stock(call); });
      const std::vector<Truth> truths = op.reference(c, data.operands());
      ASSERT_EQ(truths.size(), expected.size());
      for (std::size_t i = 0; i < truths.size(); ++i) {
        EXPECT_TRUE(truths[i].value.allclose(expected[i], 1e-9, 1e-9)) << text << ": " << i;
      }
    });
  }
}

TEST_P(AttentionOp, PiecesOfGroupedHeadsShowAWrongGradient) {
  // Judged head by head, and on a grid of heads.
  for (const char* text :
       {"f32[1,4,512,32] f32[1,2,512,32] f32[1,2,512,32] none gradients=3",
        "f32[5,12,24,24] f32[5,6,17,24] f32[5,6,17,32] f32[5,12,24,17] gradients=4"}) {
    EXPECT_TRUE(passes(text, [](AttentionArguments& /*arguments*/) {})) << text;
    EXPECT_FALSE(passes(text, [](AttentionArguments& arguments) {
      arguments.key = arguments.key.add(arguments.key.detach()).div(2);
    })) << text;
  }
}

TEST_P(AttentionOp, TrialsDrawNoRandomNumbers) {
  const Op& op = attention_op();
  const Case c = Case::parse(op, device(), thrice("f32[1,2,8,8] ") + "none dropout=1 gradients=3");
  in_trial([&](auto& context) {
    tuner::Shadow data = tuner::Validator(c, context, 1).generate(0);
    data.operands().scalars[Attention::kDropoutRate] = 0.5;
    const at::Generator& generator = at::globalContext().defaultGenerator(device());
    const at::Tensor before = generator.get_state();
    op.exercise(data.operands().call(), [&](const Call& call) { return op.stock(call); });
    EXPECT_TRUE(generator.get_state().equal(before));
  });
}

INSTANTIATE_TEST_SUITE_P(On, AttentionOp, testing::Values(c10::kCPU), device_name);

std::string offered(const std::string& text) {
  std::string names;
  const Case c = Case::parse(attention_op(), {c10::kCUDA, 0}, text);
  for (const Implementation* implementation : Registry::built_in().implementations(c)) {
    names += implementation->name() + " ";
  }
  return names;
}

TEST(AttentionCases, OnlyBackendsThatAreAllowedAndRightAreOffered) {
  const std::string operands = thrice("bf16[2,4,128,64] ");
  EXPECT_EQ(offered(operands + "none stock=3 causal=1"), "efficient flash ");
  EXPECT_EQ(offered(operands + "none stock=3 disabled=2"), "efficient ");
  EXPECT_EQ(offered(operands + "bool[128,128] stock=3"), "efficient ");
  EXPECT_EQ(offered("bf16[2,4,7,64] bf16[2,4,9,64] bf16[2,4,9,64] none stock=3 causal=1"),
            "efficient math ");
  EXPECT_EQ(offered(operands + "bool[128,128] stock=3 causal=1"), "");
  EXPECT_EQ(offered(thrice("f32[2,4,128,64] ") + "none"), "");
  EXPECT_EQ(offered(thrice("f32[2,4,128,64] ") + "none math_mode=1"), "efficient ");
  EXPECT_EQ(offered(operands + "bool[128,127] stock=3"), "");
  EXPECT_EQ(offered(operands + "bf16[128,128] stock=2 dropout=1 gradients=3"), "");
  EXPECT_EQ(offered(operands + "none dropout=1 gradients=3"), "");
  EXPECT_EQ(offered(thrice("bf16[1024,32,1025,64] ") + "none stock=3"), "");
}

TEST(AttentionCases, LengthsShareAClass) {
  const auto class_of = [](std::int64_t tokens) {
    const std::string mask = "bool[4,1,1," + std::to_string(tokens) + "]";
    return attention_op().class_of(Case::parse(
        attention_op(), c10::kCPU, thrice(projected(at::kHalf, {4, 8, tokens, 64})) + mask));
  };
  EXPECT_EQ(class_of(256), class_of(1999));
}

}  // namespace
}  // namespace simmer::test
