#include "references/ops/attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/strides.h>
#include <gmock/gmock.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cmath>
#include <random>

#include "kernels/attention/platform.h"
#include "kernels/helpers.h"
#include "references/ops/attention_dropout.h"
#include "support/conformance.h"
#include "support/devices.h"
#include "support/planted.h"

namespace simmer::test {
namespace {

using testing::HasSubstr;
using Backend = Attention::Backend;

/// An operand as a linear layer leaves it: tokens outside heads, among `parts` such operands.
std::string projected(at::ScalarType dtype, std::array<std::int64_t, 4> sizes, int parts = 1) {
  const auto [batch, heads, tokens, width] = sizes;
  const std::int64_t row = parts * heads * width;
  return TensorSpec{dtype, {batch, heads, tokens, width}, {tokens * row, width, row, 1}}.text() +
         " ";
}

std::string thrice(const std::string& operand) { return operand + operand + operand; }

/// Of torch's backends.
std::string offered(const Case& c) {
  std::string names;
  for (const Implementation* implementation : Registry::built_in().implementations(c)) {
    names += implementation->name() == "tiled" ? "" : implementation->name() + " ";
  }
  return names;
}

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
    const Op& op = op_named("scaled_dot_product_attention");
    Case c = Case::parse(op, device(), text);
    // With a boolean mask, the probe with a hidden row.
    const int probe = c.inputs[Attention::kMask].dtype == at::kBool ? 1 : 0;
    tuner::Shadow data = tuner::Validator(c, context, 1).generate(probe);
    const auto composite = [&](const Call& call) -> Outputs {
      const auto [query, key, value, mask, causal, scale] = AttentionArguments(call);
      c.attributes[Attention::kStock] =
          at::_fused_sdp_choice(query, key, value, mask, 0, causal, scale, true);
      return {at::scaled_dot_product_attention(query, key, value, mask, 0, causal, scale, true)};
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
        EXPECT_GT(expect_conformance(op_named("scaled_dot_product_attention"),
                                     with_stock(text, context), context),
                  0)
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

TEST_P(AttentionKernels, WhereCudnnLeavesPaddingUnmasked) {
  const std::string operands = thrice("bf16[2,4,192,64] ");
  expect_served({operands + "none gradients=3", thrice("bf16[2,4,192,36] ") + "none gradients=3"});
  const auto restore = without_cudnn();
  expect_served({operands + "none gradients=3"});
}

TEST_P(AttentionKernels, TorchIsAskedAboutTheAdaptedOperands) {
  const auto names = [](const std::string& operand) {
    return offered(Case::parse(op_named("scaled_dot_product_attention"), device(),
                               thrice(operand) + "none gradients=3"));
  };
  EXPECT_THAT(names("bf16[2,4,128,36]:[18432,4608,1,128] "), HasSubstr("efficient flash"));
  EXPECT_EQ(names("bf16[2,4,128,260] "), "efficient ");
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
  static std::string verdict(const std::string& text,
                             const std::function<at::Tensor(AttentionArguments)>& attend) {
    const Case c = Case::parse(op_named("scaled_dot_product_attention"), device(), text);
    EXPECT_TRUE(op_named("scaled_dot_product_attention").accepts(c));
    const PlantedPlan plan([&](const Call& call, Memory& /*memory*/) -> Outputs {
      return {attend(AttentionArguments(call))};
    });
    std::string result;
    in_trial([&](auto& context) {
      const auto breach = tuner::Validator(c, context, 1).on_generated_data(plan, false);
      result = breach ? breach->inequality : "passed";
    });
    return result;
  }

  /// Whether the math backend passes in fp64, once `change` has altered its arguments.
  static bool passes(const std::string& text, void (*change)(AttentionArguments&)) {
    return verdict(text, [&](AttentionArguments arguments) {
             for (at::Tensor* operand : {&arguments.query, &arguments.key, &arguments.value}) {
               *operand = operand->to(at::kDouble);
             }
             change(arguments);
             return arguments.attend(Backend::math).to(at::kFloat);
           }) == "passed";
  }
};

TEST_P(AttentionOp, TheReferenceAgreesWithAutograd) {
  const Op& op = op_named("scaled_dot_product_attention");
  // The first is long enough for two bands of queries.
  for (const char* text :
       {"f64[1,4,520,2] f64[1,2,4100,2] f64[1,2,4100,2] none causal=1 gradients=3",
        "f64[2,6,9,4] f64[2,3,7,4] f64[2,3,7,6] f64[2,1,1,7] gradients=4",
        "f64[2,2,9,4] f64[2,2,7,4] f64[2,2,7,3] bool[9,7] gradients=3",
        "f64[2,6,9,4] f64[2,3,7,4] f64[2,3,7,6] f64[6,9,7] dropout=1 gradients=4",
        "f64[2,2,9,4] f64[2,2,7,4] f64[2,2,7,4] none causal=1 dropout=1 gradients=3"}) {
    const Case c = Case::parse(op, device(), text);
    in_trial([&](auto& context) {
      tuner::Shadow data = tuner::Validator(c, context, 1).generate(0);
      const Outputs expected =
          op.exercise(data.operands().call(), [&](const Call& call) { return op.stock(call); });
      Operands whole = data.operands();
      std::ranges::copy(op.totals(c, data.operands()), std::back_inserter(whole.inputs));
      const std::vector<Truth> truths = op.reference(c, whole);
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

TEST_P(AttentionOp, ATrialOfDropoutKnowsItsMaskAndLeavesTheGenerator) {
  // Large enough to be judged on a piece.
  const std::string text = thrice("f32[6,8,40,24] ") + "f32[8,40,40] dropout=1 gradients=3";
  const auto with_rate = [&](double rate) {
    return verdict(text, [=](AttentionArguments in) {
      for (at::Tensor* operand : {&in.query, &in.key, &in.value}) {
        *operand = operand->to(at::kDouble);
      }
      const auto drop_out = [=](const at::Tensor& weights) {
        return weights.mul(dropped_out_in_trial(weights.new_ones(weights.sizes(), at::kFloat), rate)
                               .ne(0)) /
               (1 - rate);
      };
      return attend_in_steps(in, drop_out).to(at::kFloat);
    });
  };
  const at::Generator generator = at::globalContext().defaultGenerator(device());
  const at::Tensor before = generator.get_state();
  EXPECT_EQ(with_rate(0.15), "passed");
  EXPECT_THAT(with_rate(0.16), HasSubstr("on normal data"));
  EXPECT_TRUE(generator.get_state().equal(before));
}

TEST_P(AttentionOp, TheTimedMaskHasEmptyBlocksUnlessItIsABiasOfPositions) {
  const auto hidden_share = [](const std::string& rest) {
    const Case c = Case::parse(kAttention, device(), thrice("f32[2,2,256,2] ") + rest);
    double share = 0;
    in_trial([&](auto& context) {
      const at::Tensor mask =
          tuner::Validator(c, context, 1).generate(0).operands().inputs[Attention::kMask];
      const at::Tensor hidden = mask.is_floating_point() ? mask.lt(-1e30) : mask.logical_not();
      share = hidden.view({-1, 4, 64, 4, 64}).all(4).all(2).to(at::kFloat).mean().item<double>();
    });
    return share;
  };
  EXPECT_GE(hidden_share("bool[2,1,256,256] gradients=3"), 0.375);
  EXPECT_GE(hidden_share("f32[256,256] gradients=3"), 0.375);
  EXPECT_EQ(hidden_share("f32[256,256] gradients=4"), 0);
  EXPECT_EQ(hidden_share("f32[2,256,256] gradients=3"), 0);
}

TEST_P(AttentionOp, TrialsHaveScoresBeyondTheRangeOfExp) {
  // A softmax that subtracts the largest score only within these bounds.
  const auto within = [](double lowest, double highest) {
    return verdict(thrice("f32[2,2,33,16] ") + "none", [=](const AttentionArguments& in) {
      const at::Tensor scores =
          in.query.to(at::kDouble).matmul(in.key.to(at::kDouble).mT()) * in.scale;
      const at::Tensor weights = (scores - scores.amax(-1, true).clamp(lowest, highest)).exp();
      const at::Tensor sums = weights.sum(-1, true);
      const at::Tensor in_range = sums.to(at::kFloat).log().isfinite();
      return (weights.matmul(in.value.to(at::kDouble)) / (sums * in_range)).to(at::kFloat);
    });
  };
  EXPECT_EQ(within(-1e9, 1e9), "passed");
  EXPECT_THAT(within(-1e9, 0), HasSubstr("on extreme scores"));
  EXPECT_THAT(within(0, 1e9), HasSubstr("on extreme scores"));
}

/// Passes a tensor on, and reads its gradient as if that were contiguous when `misreads` says so.
struct Misreading : torch::autograd::Function<Misreading> {
  static inline bool (*misreads)(const at::Tensor&) = nullptr;

  static at::Tensor forward(torch::autograd::AutogradContext* /*context*/, const at::Tensor& x) {
    return x.clone();
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                                 const torch::autograd::variable_list& incoming) {
    const at::Tensor& gradient = incoming.front();
    return {misreads(gradient)
                ? gradient.as_strided(gradient.sizes(), c10::contiguous_strides(gradient.sizes()))
                : gradient.contiguous()};
  }
};

TEST_P(AttentionOp, TrialsSendTheGradientInEachLayout) {
  const auto misreading = [](bool (*when)(const at::Tensor&)) {
    Misreading::misreads = when;
    return verdict(
        thrice("f32[2,2,33,16] ") + "none gradients=3",
        [](const AttentionArguments& in) { return Misreading::apply(in.attend(Backend::math)); });
  };
  EXPECT_EQ(misreading([](const at::Tensor& /*gradient*/) { return false; }), "passed");
  EXPECT_THAT(misreading([](const at::Tensor& g) { return g.is_non_overlapping_and_dense(); }),
              HasSubstr("a transposed gradient"));
  EXPECT_THAT(misreading([](const at::Tensor& g) { return g.stride(2) == 24; }),
              HasSubstr("a sliced gradient"));
  EXPECT_THAT(misreading([](const at::Tensor& g) { return g.stride(3) == 0; }),
              HasSubstr("a broadcast gradient"));
}

INSTANTIATE_TEST_SUITE_P(On, AttentionOp, testing::Values(c10::kCPU), device_name);

const kernels::AttentionPlatform kHopper{91900, 90};

std::string offered(const std::string& text, const kernels::AttentionPlatform& platform = kHopper) {
  const AssumedGpu gpu(platform.capability);
  kernels::assumed_attention_platform = platform;
  const auto restore = c10::make_scope_exit([] { kernels::assumed_attention_platform.reset(); });
  return offered(Case::parse(op_named("scaled_dot_product_attention"), {c10::kCUDA, 0}, text));
}

bool offers_cudnn(const std::string& text, std::int64_t cudnn, int capability) {
  return offered(text, {cudnn, capability}).starts_with("cudnn");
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
  EXPECT_EQ(offered(thrice("bf16[1024,32,1025,64] ") + "none stock=3"), "");
  EXPECT_EQ(offered(thrice("bf16[1,1,70000,64] ") + "bool[70000,70000] stock=3"), "");
}

TEST(AttentionCases, FlashIsAsRepeatableAsStockUnlessItTakesTheGradientsOfMath) {
  const Op& op = op_named("scaled_dot_product_attention");
  const auto all = Registry::built_in().implementations(op);
  const Implementation& flash = **std::ranges::find(all, "flash", &Implementation::name);
  const auto is_as_repeatable = [&](const char* attributes) {
    return flash.is_as_repeatable_as_stock(
        Case::parse(op, {c10::kCUDA, 0}, thrice("bf16[2,4,128,64] ") + "none " + attributes));
  };
  EXPECT_TRUE(is_as_repeatable("gradients=3 stock=3"));
  EXPECT_TRUE(is_as_repeatable("stock=0"));
  EXPECT_FALSE(is_as_repeatable("gradients=3 stock=0"));
}

TEST(AttentionCases, NoBackendServesDropout) {
  for (const char* stock : {"0", "1", "2", "3"}) {
    const std::string text = thrice("bf16[2,4,33,64] ") + "none gradients=3 stock=" + stock;
    EXPECT_NE(offered(text), "");
    EXPECT_EQ(offered(text + " dropout=1"), "");
  }
}

TEST(AttentionCases, TorchDecidesOnTheAdaptedOperands) {
  std::string asked;
  kernels::AttentionPlatform platform = kHopper;
  platform.torch_accepts = [&](const kernels::BackendCall& call) {
    for (const TensorSpec& input : call.inputs) {
      asked += input.text() + " ";
    }
    asked += std::to_string(call.gradients) + "; ";
    return call.backend != Backend::cudnn_attention;
  };
  EXPECT_EQ(
      offered("f16[2,4,99,36] f16[2,2,99,36] f16[2,2,99,36] bool[4,99,99] gradients=3", platform),
      "efficient ");
  EXPECT_EQ(asked,
            "f16[2,4,99,40] f16[2,2,99,40] f16[2,2,99,40] f16[1,4,99,99]:[41184,10296,104,1] 3; "
            "f16[2,4,99,40] f16[2,4,99,40] f16[2,4,99,40] f16[1,4,99,99]:[41184,10296,104,1] 3; ");
}

TEST(AttentionCases, CudnnIsNotOfferedWhereLowScoresGiveNan) {
  for (const std::string& operands : {thrice("bf16[16,16,704,36] ") + "none stock=1",
                                      thrice("bf16[16,16,704,64] ") + "none stock=1",
                                      thrice("bf16[16,16,704,64] ") + "bool[704,704] stock=2"}) {
    EXPECT_FALSE(offers_cudnn(operands + " gradients=3", 91900, 90)) << operands;
    EXPECT_FALSE(offers_cudnn(operands + " gradients=3", 92501, 80)) << operands;
    EXPECT_TRUE(offers_cudnn(operands + " gradients=3", 92600, 90)) << operands;
    EXPECT_TRUE(offers_cudnn(operands, 91900, 90)) << operands;
  }
  EXPECT_TRUE(offers_cudnn(thrice("bf16[16,16,768,36] ") + "none stock=1 gradients=3", 91900, 90));
}

TEST(AttentionCases, CudnnIsNotOfferedWhereOneQueryGoesWrong) {
  const std::string text = "bf16[2,8,1,64] bf16[2,8,256,64] bf16[2,8,256,64] none stock=1";
  for (const int blackwell : {100, 103, 110}) {
    EXPECT_TRUE(offers_cudnn(text, 91800, blackwell));
    EXPECT_FALSE(offers_cudnn(text, 91900, blackwell));
    EXPECT_FALSE(offers_cudnn(text, 92500, blackwell));
    EXPECT_TRUE(offers_cudnn(text, 92600, blackwell));
  }
  EXPECT_TRUE(offers_cudnn(text, 91900, 90));
  EXPECT_FALSE(offers_cudnn(text + " gradients=3", 92600, 90));
  EXPECT_FALSE(offers_cudnn(text, 91500, 90));
}

TEST(AttentionCases, EfficientIsNotOfferedWhereItMisplacesTheMask) {
  const auto with_queries = [](const std::string& count) {
    const std::string shared = "bf16[1,8,128,64]:[8192,0,64,1] ";
    return offered("bf16[1,8," + count + ",64] " + shared + shared + "bool[" + count +
                   ",128] stock=3");
  };
  EXPECT_EQ(with_queries("33"), "");
  EXPECT_EQ(with_queries("34"), "efficient ");
}

TEST(AttentionCases, ABooleanMaskHidesAsThatTorchDoes) {
  EXPECT_EQ(Attention::hidden_score(Backend::cudnn_attention, 11), -65504);
  EXPECT_EQ(Attention::hidden_score(Backend::efficient_attention, 11), -INFINITY);
  EXPECT_EQ(Attention::hidden_score(Backend::cudnn_attention, 12), -INFINITY);
  EXPECT_EQ(Attention::hidden_score(Backend::cudnn_attention, 16), -INFINITY);
}

TEST(AttentionCases, LengthsShareAClass) {
  const auto class_of = [](std::int64_t tokens) {
    const std::string mask = "bool[4,1,1," + std::to_string(tokens) + "]";
    return op_named("scaled_dot_product_attention")
        .class_of(Case::parse(op_named("scaled_dot_product_attention"), c10::kCPU,
                              thrice(projected(at::kHalf, {4, 8, tokens, 64})) + mask));
  };
  EXPECT_EQ(class_of(256), class_of(1999));
}

}  // namespace
}  // namespace simmer::test
