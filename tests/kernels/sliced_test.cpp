#include <ATen/ops/eye.h>
#include <ATen/ops/randn.h>

#include "helpers.h"
#include "kernels/cuda/wgmma/instruction.h"

namespace simmer::test::sliced {
namespace {

const Implementation& sliced() { return implementation_named(op_named("mm"), "sliced"); }

class SlicedKernels : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (!IsSkipped() && !kernels::wgmma::runs_on(device())) {
      GTEST_SKIP() << "needs a Hopper GPU";
    }
  }

  /// Unlike the conformance check, this excuses no marginal failure.
  static void expect_valid(const char* op, std::initializer_list<const char*> texts) {
    in_trial([&](auto& context) {
      for (const char* text : texts) {
        const Case c = Case::parse(op_named(op), device(), text);
        ASSERT_TRUE(sliced().supports(c)) << text;
        for (const Configuration& configuration : sliced().configurations(c)) {
          const auto breach =
              tuner::Validator(c, context, 1)
                  .on_generated_data(*sliced().prepare(c, configuration, Wait::kYes), false);
          EXPECT_FALSE(breach) << text << " " << configuration.text() << ": " << breach->inequality;
        }
      }
    });
  }

  static at::Tensor product(const at::Tensor& a, const at::Tensor& b) {
    Operands operands;
    operands.inputs = {a, b};
    operands.attributes.resize(op_named("mm").attribute_names().size());
    operands.scalars = {1, 0};
    const Case c = Case::of(op_named("mm"), operands.call());
    TorchMemory memory(device());
    return sliced().prepare(c, {{"width", 128}}, Wait::kYes)->run(operands.call(), memory).front();
  }
};

TEST_P(SlicedKernels, ShortAndLongSums) {
  expect_valid("mm", {"f32[64,64] f32[64,64]", "f32[1024,256] f32[256,1024]",
                      "f32[1024,1024] f32[1024,1024]", "f32[1408,4096] f32[4096,1536]",
                      "f32[1408,16384] f32[16384,1536]", "f32[4256,8192] f32[8192,512]",
                      "f32[128,65536] f32[65536,128]", "f32[768,8192]:[1,768] f32[8192,768]"});
}

TEST_P(SlicedKernels, OddExtentsAndMisalignedOperands) {
  expect_valid("mm", {"f32[520,1101] f32[1101,777]",
                      "f32[901,97]:[1,903]@4 f32[97,600]:[1,97] -> f32[901,600]:[601,1]"});
}

TEST_P(SlicedKernels, AddendsAndBatches) {
  expect_valid("addmm", {"f32[700,256] f32[256,512]:[1,256] f32[512] scaled=1 beta=2",
                         "f32[200,4096] f32[4096,100] f32[200,100] -> #2 scaled=1 beta=2"});
  expect_valid("bmm", {"f32[2,128,4096] f32[2,4096,128]"});
  expect_valid("baddbmm",
               {"f32[30,200,132] f32[30,132,100]:[0,100,1] f32[30,200,100] -> #2 beta=1"});
}

TEST_P(SlicedKernels, AProductWithTheIdentityIsExact) {
  const at::Tensor x = at::randn({256, 256}, device());
  const at::Tensor identity = at::eye(256, device());
  EXPECT_TRUE(product(x, identity).equal(x));
  EXPECT_TRUE(product(identity, x).equal(x));
}

INSTANTIATE_TEST_SUITE_P(On, SlicedKernels, testing::Values(c10::kCUDA), device_name);

TEST(SlicedProduct, CompilesForHopperWithItsTermsDivided) {
  EXPECT_EQ(
      expect_compiled("sliced", gpu_case(op_named("mm"), "f32[64,8192] f32[8192,64]"), 90).size(),
      2);
}

TEST(SlicedProduct, IsNotOfferedUnderTf32AndNeverPredicted) {
  const AssumedGpu gpu(90);
  const Case c = gpu_case(op_named("mm"), "f32[512,512] f32[512,512]");
  EXPECT_TRUE(sliced().supports(c));
  EXPECT_FALSE(sliced().transfers(sliced().configurations(c).front()));
  EXPECT_FALSE(sliced().supports(gpu_case(op_named("mm"), c.text() + " tf32=1")));
}

}  // namespace
}  // namespace simmer::test::sliced
