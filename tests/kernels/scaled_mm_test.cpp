#include "helpers.h"

namespace simmer::test::scaled_mm {
namespace {

class ScaledKernels : public KernelTest {
 protected:
  static void expect_conforming(std::initializer_list<const char*> texts) {
    std::vector<Case> cases;
    for (const char* text : texts) {
      cases.push_back(gpu_case(op_named("scaled_mm"), text));
    }
    if (Registry::built_in().implementations(cases.front()).empty()) {
      GTEST_SKIP() << "cuBLASLt has no such products on this GPU";
    }
    expect_served(cases, 8);
  }
};

TEST_P(ScaledKernels, OneScaleForEachOperand) {
  expect_conforming(
      {"e4m3[1001,528] e4m3[528,784]:[1,528] none f32[] f32[] out=2",
       "e5m2[512,4096] e4m3[4096,1024]:[1,4112] none f32[1] f32[1,1] out=1",
       "e4m3[640,1024]:[1040,1] e5m2[1024,512]:[1,1024] f16[512] f32[] f32[] beta=1 out=3 fast=1"});
}

TEST_P(ScaledKernels, ScalesForRowsAndColumns) {
  expect_conforming({"e4m3[1001,528] e4m3[528,784]:[1,528] none f32[1001,1] f32[1,784] out=2",
                     "e4m3[512,2048] e4m3[2048,768]:[1,2048] bf16[768] f32[512,1] f32[1,768] "
                     "beta=1 out=2 fast=1"});
}

INSTANTIATE_TEST_SUITE_P(On, ScaledKernels, testing::Values(c10::kCUDA), device_name);

TEST(ScaledProduct, LeavesToStockWhatItRefuses) {
  expect_refused(op_named("scaled_mm"),
                 {"e4m3[32,32] e4m3[32,32] none f32[] f32[] out=2",
                  "e5m2[32,32] e5m2[32,32]:[1,32] none f32[] f32[] out=2",
                  "e4m3[32,24]:[32,1] e4m3[24,32]:[1,32] none f32[] f32[] out=2",
                  "e4m3[32,32] e4m3[32,32]:[1,32] none f32[32,1] f32[] out=2",
                  "e4m3[32,32] e4m3[32,32]:[1,32] f16[32] f32[] f32[] beta=1 out=2",
                  "e4m3[32,32] e4m3[32,32]:[1,32] none f32[] f32[] out=9"});
}

TEST(ScaledProduct, NoOtherOpTakesFp8) {
  const AssumedGpu gpu(90);
  EXPECT_TRUE(
      Registry::built_in()
          .implementations(gpu_case(op_named("copy"), "e4m3[512,512]:[1,512] -> e4m3[512,512]"))
          .empty());
}

}  // namespace
}  // namespace simmer::test::scaled_mm
