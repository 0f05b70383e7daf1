#include <ATen/ops/_grouped_mm.h>

#include "helpers.h"
#include "support/planted.h"

namespace simmer::test::grouped_mm {
namespace {

const Op& grouped() { return op_named("grouped_mm"); }

/// The forward pass of some experts, and the gradients of its input and its weights.
std::vector<std::string> passes_of_experts(const std::string& dtype) {
  const auto pass = [&](const char* a, const char* b) {
    return dtype + a + " " + dtype + b + " i32[7]";
  };
  return {pass("[1501,200]", "[7,200,328]:[65600,1,200]"), pass("[1501,328]", "[7,328,200]"),
          pass("[328,1501]:[1,328]", "[1501,200]")};
}

class GroupedKernels : public KernelTest {
 protected:
  static void expect_conforming(const std::vector<std::string>& texts, std::size_t most) {
    std::vector<Case> cases;
    cases.reserve(texts.size());
    for (const std::string& text : texts) {
      cases.push_back(Case::parse(grouped(), device(), text));
    }
    if (Registry::built_in().implementations(cases.front()).empty()) {
      GTEST_SKIP() << "needs a Hopper GPU";
    }
    expect_served(cases, most);
  }
};

TEST_P(GroupedKernels, ExpertsInFp32) { expect_conforming(passes_of_experts("f32"), 2); }

TEST_P(GroupedKernels, ExpertsInBf16) { expect_conforming(passes_of_experts("bf16"), 4); }

TEST_P(GroupedKernels, ExpertsInFp16) { expect_conforming(passes_of_experts("f16"), 1); }

TEST_P(GroupedKernels, GroupsThatEndWithinLines) {
  expect_conforming({"f32[5,132,260] f32[5,260,72] none", "f32[5,132,260] f32[260,900] i32[5]",
                     "f32[900,260]:[1,900] f32[5,260,131]:[34320,132,1] i32[5]",
                     "f32[132,1500] f32[1500,72]:[1,1500] i32[5]"},
                    1);
}

TEST_P(GroupedKernels, ManyGroupsOneGroupAndABatch) {
  expect_conforming({"bf16[900,64] bf16[300,64,72]:[4608,1,64] i32[300]",
                     "bf16[9000,512] bf16[1,512,1024] i32[1]",
                     "bf16[77,9000]:[1,80] bf16[9000,96]:[104,1] i32[600]",
                     "bf16[3,136,72]:[9792,1,136] bf16[3,72,264] none"},
                    2);
}

INSTANTIATE_TEST_SUITE_P(On, GroupedKernels, testing::Values(c10::kCUDA), device_name);

TEST(GroupedProduct, LeavesToStockWhatItRefuses) {
  expect_refused(grouped(), {"f32[64,32] f32[4,32,16] none", "f32[4,64,32] f32[4,32,16] i32[4]",
                             "f32[64,32] f32[4,32,16] i32[3]", "f32[64,32] f32[4,32,16] i64[4]",
                             "f32[64,32] bf16[4,32,16] i32[4]", "f32[64,30] f32[4,30,16] i32[4]",
                             "f32[64,32]@8 f32[4,32,16] i32[4]", "f32[64,32] f32[4,16,16] i32[4]",
                             "bf16[64,32] bf16[32,16] i32[4]", "bf16[4,64,32] bf16[32,16] i32[4]",
                             "f32[64,32] f32[4,32,16] i32[4] stock_mode=17"});
}

using GroupedValidation = OnEachDevice;

TEST_P(GroupedValidation, FindsAMisplacedEndAndIgnoresTheTail) {
  for (const char* text :
       {"f32[200,32] f32[5,32,18]:[576,1,32] i32[5]", "f32[5,16,32] f32[32,200] i32[5]",
        "f32[16,200]:[1,16] f32[200,32] i32[5]"}) {
    const Case c = Case::parse(grouped(), device(), text);
    const auto passes = [&](int shift) {
      const PlantedPlan plan([&](const Call& call, Memory& /*memory*/) -> Outputs {
        const at::Tensor ends = call.inputs[2]->clone();
        ends[0].sub_(shift).clamp_min_(0);
        const at::Tensor out = at::_grouped_mm(*call.inputs[0], *call.inputs[1], ends);
        if (out.dim() == 2) {
          out.slice(call.inputs[0]->dim() - 2, ends[-1].item<int>()).fill_(7);
        }
        return {out};
      });
      bool has_passed = false;
      in_trial([&](auto& context) {
        has_passed = !tuner::Validator(c, context, 1).on_generated_data(plan, false);
      });
      return has_passed;
    };
    EXPECT_TRUE(passes(0)) << text;
    EXPECT_FALSE(passes(1)) << text;
  }
}

INSTANTIATE_TEST_SUITE_P(On, GroupedValidation, each_device(), device_name);

}  // namespace
}  // namespace simmer::test::grouped_mm
