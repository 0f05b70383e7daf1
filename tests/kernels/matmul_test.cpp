#include <ATen/Context.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <c10/util/ScopeExit.h>

#include <limits>

#include "helpers.h"
#include "kernels/matmul/cpu/eigen_gemm.h"
#include "references/support/product.h"
#include "support/planted.h"

namespace simmer::test {
namespace {

class MatmulKernels : public OnEachDevice {
 protected:
  static void expect_served(const Op& op, std::initializer_list<const char*> cases) {
    in_trial([&](auto& context) {
      for (const char* text : cases) {
        EXPECT_GT(expect_conformance(op, text, context), 0) << text;
      }
    });
  }
};

TEST_P(MatmulKernels, OddExtentsInEveryLayout) {
  expect_served(op_named("mm"), {"bf16[96,64] bf16[64,1001]:[1,64]", "bf16[96,1001] bf16[1001,64]",
                                 "bf16[1001,96]:[1,1001] bf16[96,64]", "f16[33,17] f16[17,4097]",
                                 "f32[33,17]:[1,33] f32[17,7]:[1,17]", "bf16[1,65] bf16[65,1]",
                                 "bf16[70,1] bf16[1,3]", "f32[2,3] f32[3,2]"});
}

TEST_P(MatmulKernels, LongSumsKeepTheirTailAndTheirPrecision) {
  expect_served(op_named("mm"), {"f16[1,11528] f16[11528,8]", "bf16[64,14336] bf16[14336,64]"});
}

TEST_P(MatmulKernels, AlphaAndBeta) {
  expect_served(op_named("addmm"),
                {"f16[256,256] f16[256,256] f16[256,256] scaled=1 beta=2",
                 "bf16[64,64] bf16[64,67] bf16[67] scaled=1 beta=2",
                 "bf16[64,64] bf16[64,67] bf16[67] scaled=1 beta=1",
                 "f16[64,64] f16[64,67] f16[64,1] beta=1", "f16[64,64] f16[64,67] f16[] beta=1"});
}

TEST_P(MatmulKernels, TrialsShowRoundedFactorsAndAMistreatedAddend) {
  const Case c =
      Case::parse(op_named("addmm"), device(), "f32[48,40] f32[40,48] f32[48,48] scaled=1 beta=2");
  const auto passes = [&](void (*change)(Operands&)) {
    const PlantedPlan plan([&](const Call& call, Memory& /*memory*/) {
      Operands operands;
      operands.inputs = {*call.inputs[0], *call.inputs[1], *call.inputs[2]};
      operands.attributes = c.attributes;
      operands.scalars.assign(call.scalars.begin(), call.scalars.end());
      change(operands);
      return op_named("addmm").stock(operands.call());
    });
    bool has_passed = false;
    in_trial([&](auto& context) {
      has_passed = !tuner::Validator(c, context, 1).on_generated_data(plan, false);
    });
    return has_passed;
  };
  EXPECT_TRUE(passes([](Operands& /*in*/) {}));
  EXPECT_FALSE(passes([](Operands& in) { in.scalars[0] = at::Half(in.scalars[0]); }));
  EXPECT_FALSE(passes([](Operands& in) { in.scalars[1] = at::Half(in.scalars[1]); }));
  EXPECT_FALSE(
      passes([](Operands& in) { in.inputs[2] = in.inputs[2].to(at::kHalf).to(at::kFloat); }));
  EXPECT_FALSE(passes([](Operands& in) { in.inputs[2] = in.inputs[2].nan_to_num(); }));
}

TEST_P(MatmulKernels, BetaZeroDoesNotReadTheAddend) {
  expect_served(op_named("addmm"),
                {"f16[64,64] f16[64,64] f16[64]", "bf16[64,64] bf16[64,67] bf16[64,67] -> #2"});
}

TEST_P(MatmulKernels, EachOperandMisaligned) {
  expect_served(op_named("addmm"), {"f16[128,128]@2 f16[128,128] f16[128] beta=1",
                                    "f16[128,128] f16[128,128]:[1,128]@4 f16[128] beta=1",
                                    "f16[128,128] f16[128,128] f16[128]@2 beta=1",
                                    "f16[128,128] f16[128,128] f16[128] -> f16[128,128]@8 beta=1"});
}

TEST_P(MatmulKernels, ViewsAndBroadcasts) {
  expect_served(op_named("mm"), {"f16[64,32]:[128,1] f16[32,128]", "f16[64,32]:[64,2] f16[32,48]",
                                 "bf16[64,32]:[0,0] bf16[32,48]:[0,1]",
                                 "bf16[40,32] bf16[32,50] -> bf16[40,50]:[1,41]",
                                 "bf16[40,32] bf16[32,50] -> bf16[40,50]:[64,1]"});
}

TEST_P(MatmulKernels, BatchesAndAccumulationInPlace) {
  expect_served(op_named("bmm"), {"bf16[6,197,64] bf16[6,64,197]:[12608,1,64]",
                                  "f16[4,32,64]:[4096,64,1] f16[4,64,32]:[0,1,64]"});
  expect_served(op_named("baddbmm"),
                {"bf16[12,16,32]:[32,384,1] bf16[12,32,17] bf16[12,16,17] -> #2 beta=1",
                 "f16[3,16,32] f16[3,32,17] f16[17] beta=1",
                 "f32[3,16,32] f32[3,32,17] f32[1,16,17] beta=2"});
}

TEST_P(MatmulKernels, Tf32) {
  if (GetParam() == c10::kCPU) {
    GTEST_SKIP() << "TF32 is a GPU setting";
  }
  at::globalContext().setAllowTF32CuBLAS(true);
  const auto restore = c10::make_scope_exit([] { at::globalContext().setAllowTF32CuBLAS(false); });
  expect_served(op_named("mm"),
                {"f32[512,256] f32[256,512] tf32=1", "f32[512,256] f32[256,1001] tf32=1"});
}

TEST_P(MatmulKernels, OffsetsPast32Bits) {
  if (GetParam() == c10::kCPU) {
    GTEST_SKIP() << "too slow on a CPU";
  }
  in_trial([](auto& context) {
    EXPECT_GT(expect_conformance(op_named("mm"), "bf16[16385,131073] bf16[131073,8]", context, 1),
              0);
    EXPECT_GT(expect_conformance(op_named("mm"), "bf16[16385,8] bf16[8,131073]", context, 1), 0);
  });
}

TEST_P(MatmulKernels, RandomCases) {
  Picker pick;
  const auto matrices = [&](at::ScalarType dtype, int batch, int rows, int columns) {
    const int gap = pick(0, 0, 1, 8);
    const int size = (rows + gap) * (columns + gap);
    TensorSpec spec{dtype, {batch, rows, columns}, {size, columns + gap, 1}, pick(16, 16, 8, 4)};
    if (pick(true, false)) {
      spec.strides = {size, 1, rows + gap};
    }
    return spec.text() + " ";
  };
  in_trial([&](auto& context) {
    int ran = 0;
    for (int i = 0; i < 60; ++i) {
      const auto dtype = pick(at::kBFloat16, at::kHalf, at::kFloat);
      const auto extent = [&] { return pick(1, 2, 3, 7, 17, 33, 64, 128, 250); };
      const std::array size{pick(1, 3), extent(), extent(), extent()};
      const auto [batch, m, n, k] = size;
      std::string text = matrices(dtype, batch, m, k);
      text += matrices(dtype, batch, k, n);
      text += matrices(dtype, 1, pick(true, false) ? 1 : m, n);
      text += pick(true, false) ? "-> " + matrices(dtype, batch, m, n) : "";
      text += pick("", "beta=1", "beta=2 scaled=1");
      ran += expect_conformance(op_named("baddbmm"), text, context, 2);
    }
    EXPECT_GT(ran, 50);
  });
}

INSTANTIATE_TEST_SUITE_P(On, MatmulKernels, each_device(), device_name);

// Hundreds of terms added in a row err by 2.6 epsilons, which validation now and then rejects.
TEST(EigenProduct, AddsLongSumsInShortRuns) {
  constexpr std::int64_t kSide = 64;
  constexpr std::int64_t kTerms = 608;
  if (Registry::built_in()
          .implementations(Case::parse(op_named("mm"), c10::kCPU, "f32[8,8] f32[8,8]"))
          .empty()) {
    GTEST_SKIP() << "needs AVX2";
  }
  const at::Tensor a = at::randn({kSide, kTerms});
  const at::Tensor b = at::randn({kTerms, kSide});
  const at::Tensor out = at::zeros({kSide, kSide});
  kernels::add_product(1, {a.const_data_ptr<float>(), kSide, kTerms, kTerms, true},
                       {b.const_data_ptr<float>(), kTerms, kSide, kSide, true},
                       out.mutable_data_ptr<float>(), kSide);
  const at::Tensor truth = a.to(at::kDouble).mm(b.to(at::kDouble));
  EXPECT_LT(((out - truth).norm() / truth.norm()).item<double>(),
            1.5 * std::numeric_limits<float>::epsilon());
}

}  // namespace
}  // namespace simmer::test
