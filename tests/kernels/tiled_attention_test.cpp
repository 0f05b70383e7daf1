#include <gmock/gmock.h>

#include "kernels/cuda/wgmma/instruction.h"
#include "kernels/helpers.h"
#include "references/ops/attention.h"

namespace simmer::test::tiled_attention {
namespace {

/// Query, key and value, and then the rest of a case.
std::string text_of(const std::string& query, const std::string& key, const std::string& rest) {
  return query + " " + key + " " + key + " " + rest;
}

class TiledAttentionKernels : public OnEachDevice {
 protected:
  /// With each instruction that the GPU has. Unlike torch's backends, it gets no excuse for
  /// rounding its weights where stock is the math backend.
  static void expect_valid(std::initializer_list<std::string> cases) {
    in_trial([&](auto& context) {
      for (const std::string& text : cases) {
        const Case c = gpu_case(kAttention, text);
        const Implementation& tiled = implementation_named(kAttention, "tiled");
        ASSERT_TRUE(kAttention.accepts(c) && tiled.supports(c)) << text;
        for (int wgmma = 0; wgmma <= int{kernels::wgmma::runs_on(device())}; ++wgmma) {
          const auto plan = tiled.prepare(c, {{"wgmma", wgmma}}, Wait::kYes);
          tuner::Validator validator(c, context, 1);
          const auto breach = Attention(c).stock == Attention::Backend::math
                                  ? validator.on_generated_data(*plan, false)
                                  : fault_of(c, validator, *plan, false, true);
          EXPECT_FALSE(breach) << text << " wgmma=" << wgmma << ": " << breach->inequality;
        }
      }
    });
  }
};

TEST_P(TiledAttentionKernels, LearnedBiasWithDropout) {
  const std::string operand = "bf16[3,4,320,64]:[81920,64,256,1]";
  expect_valid(
      {text_of(operand, operand, "bf16[1,4,320,320]:[4,1,1280,4] dropout=1 gradients=4"),
       text_of("bf16[2,2,77,64]", "bf16[2,2,131,64]", "bf16[2,2,77,131] dropout=1 gradients=4")});
}

TEST_P(TiledAttentionKernels, BiasInEachBroadcast) {
  const auto with = [](const std::string& bias) {
    return text_of("bf16[2,6,70,64]", "bf16[2,3,200,64]", bias + " dropout=1 gradients=4");
  };
  expect_valid({with("bf16[70,200]"), with("bf16[6,1,200]"), with("bf16[2,1,70,200]@2"),
                with("bf16[2,6,70,200]:[200,0,0,1]")});
}

TEST_P(TiledAttentionKernels, MoreWeightsThanStocksDropoutHasThreads) {
  expect_valid(
      {text_of("bf16[2,4,701,64]", "bf16[2,4,650,64]", "bf16[4,701,650] dropout=1 gradients=3")});
}

TEST_P(TiledAttentionKernels, HalfPrecisionInPlaceOfMath) {
  expect_valid(
      {text_of("f16[2,4,150,128]", "f16[2,4,300,128]", "f16[1,4,150,300] dropout=1 gradients=4"),
       text_of("f16[2,4,150,40]:[24000,6000,1,150]", "f16[2,2,90,40]",
               "bool[2,1,150,90] gradients=3")});
}

TEST_P(TiledAttentionKernels, BooleanMasks) {
  const std::string query = "bf16[2,4,1024,128]:[524288,128,512,1]";
  expect_valid({text_of(query, "bf16[2,4,1024,128]", "bool[2,1,1024,1024] gradients=3 stock=3"),
                text_of(query, "bf16[2,2,520,128]", "bool[1,4,1024,520] gradients=3 stock=3"),
                text_of(query, "bf16[2,4,333,128]", "bool[2,1,1,333] gradients=3 stock=2"),
                text_of("bf16[1,2,99,128]", "bf16[1,2,2500,128]", "bool[99,2500] stock=2")});
}

TEST_P(TiledAttentionKernels, WideHeads) {
  if (kernels::target_of(device()).capability != 90) {
    GTEST_SKIP() << "needs Hopper's shared memory";
  }
  const std::string query = "bf16[2,4,300,256]";
  expect_valid({text_of(query, "bf16[2,2,520,256]", "bool[2,1,300,520] gradients=3 stock=3"),
                text_of(query, "bf16[2,1,100,256]", "bf16[300,100] dropout=1 gradients=3")});
}

TEST_P(TiledAttentionKernels, AdditiveMasks) {
  const std::string operand = "f16[2,4,600,80]";
  expect_valid({text_of(operand, operand, "f16[2,1,600,600] gradients=3 stock=3"),
                text_of(operand, operand, "f16[1,4,600,600] gradients=4 stock=2")});
}

INSTANTIATE_TEST_SUITE_P(On, TiledAttentionKernels, testing::Values(c10::kCUDA), device_name);

bool is_offered(const std::string& operand, const std::string& rest, int capability = 90) {
  const AssumedGpu gpu(capability);
  return implementation_named(kAttention, "tiled")
      .supports(gpu_case(kAttention, text_of(operand, operand, rest)));
}

TEST(TiledAttention, DropsOutOnlyWhereItCanDrawStocksMask) {
  EXPECT_TRUE(is_offered("bf16[2,2,33,64]", "bf16[33,33] dropout=1"));
  EXPECT_FALSE(is_offered("bf16[2,2,33,64]", "bf16[33,33] dropout=1 stock=2"));
  EXPECT_FALSE(is_offered("bf16[2,2,33,64]", "bf16[33,33] dropout=1 math_mode=2"));
  EXPECT_FALSE(is_offered("bf16[2,1,33,64]", "bf16[33,33] dropout=1"));
  EXPECT_FALSE(is_offered("bf16[8,16,4096,64]", "bf16[4096,4096] dropout=1"));
}

TEST(TiledAttention, LeavesTheUsersChoiceOfBackends) {
  EXPECT_TRUE(is_offered("bf16[2,2,33,64]", "bool[33,33] stock=2"));
  EXPECT_FALSE(is_offered("bf16[2,2,33,64]", "bool[33,33] stock=2 disabled=8"));
}

TEST(TiledAttention, NeedsItsSharedMemory) {
  EXPECT_TRUE(is_offered("bf16[2,2,33,64]", "bf16[33,33] gradients=4", 89));
  EXPECT_FALSE(is_offered("bf16[2,2,33,128]", "bf16[33,33] gradients=4", 89));
  EXPECT_TRUE(is_offered("bf16[2,2,33,128]", "bf16[33,33] gradients=4", 80));
  EXPECT_FALSE(is_offered("bf16[2,2,33,256]", "bf16[33,33] gradients=4"));
}

TEST(TiledAttention, CompilesForBothInstructions) {
  const auto compile = [](const std::string& operand, const std::string& rest, int capability) {
    expect_compiled("tiled", gpu_case(kAttention, text_of(operand, operand, rest)), capability);
  };
  compile("bf16[2,2,64,16]", "bf16[64,64] dropout=1 gradients=4", 90);
  compile("f16[2,2,64,16]", "bool[64,64] gradients=3 stock=3", 80);
}

}  // namespace
}  // namespace simmer::test::tiled_attention
