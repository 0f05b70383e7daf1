// The ops that work row by row: cross-entropy, softmax, sums and embedding backward.

#include <string>
#include <vector>

#include "helpers.h"
#include "references/ops/cross_entropy.h"
#include "references/ops/embedding.h"
#include "references/ops/sum.h"

namespace simmer::test {
namespace {

using Cases = std::vector<std::string>;

/// Stock in fp64, rounded: any error that it seems to have is the reference's.
class WideStock final : public Plan {
 public:
  explicit WideStock(const Op& op) : op_(op) {}

  Outputs run(const Call& call, Memory& /*memory*/) const override {
    Operands wide;
    for (const at::Tensor* input : call.inputs) {
      wide.inputs.push_back(input->is_floating_point() ? input->to(at::kDouble) : *input);
    }
    wide.attributes.assign(call.attributes.begin(), call.attributes.end());
    return {op_.stock(wide.call())[0].to(call.inputs[0]->scalar_type())};
  }

 private:
  const Op& op_;
};

class RowKernels : public OnEachDevice {
 protected:
  static bool on_gpu() { return GetParam() == c10::kCUDA; }

  /// In up to `most` configurations. Where the CPU has no implementation, checks the reference.
  static void expect_right(const Op& op, const Cases& cases, std::size_t most = 1) {
    in_trial([&](auto& context) {
      for (const std::string& text : cases) {
        if (on_gpu() || &op == &op_named("cross_entropy_loss")) {
          EXPECT_GT(expect_conformance(op, text, context, most), 0) << text;
          continue;
        }
        const Case c = Case::parse(op, c10::kCPU, text);
        ASSERT_TRUE(op.accepts(c)) << text;
        const auto breach = tuner::Validator(c, context, 1).on_generated_data(WideStock(op), false);
        EXPECT_EQ(breach.value_or(tuner::Breach{}).inequality, "") << op.name() << " " << text;
      }
    });
  }
};

#define NEEDS_GPU()                                \
  if (!on_gpu()) {                                 \
    GTEST_SKIP() << "too large, or a GPU's alone"; \
  }

class CrossEntropyKernels : public RowKernels {};

TEST_P(CrossEntropyKernels, ReductionsWeightsAndSmoothing) {
  Cases cases;
  for (const char* reduction : {"0", "1", "2"}) {
    for (const char* rest : {"none ignore=-100", "f32[15] ignore=3", "none smoothed=1 ignore=3",
                             "f32[15] smoothed=1 ignore=-100"}) {
      cases.push_back(std::string("f32[8,15] i64[8] ") + rest + " grad=1 reduction=" + reduction);
    }
  }
  expect_right(op_named("cross_entropy_loss"), cases);
}

TEST_P(CrossEntropyKernels, Vocabularies) {
  expect_right(op_named("cross_entropy_loss"), {"f32[33,50257] i64[33] none reduction=1 grad=1"},
               5);
  expect_right(op_named("cross_entropy_loss"), {"bf16[33,30522] i64[33] none reduction=1 grad=1",
                                                "f16[9,128256] i64[9] none grad=1"});
}

TEST_P(CrossEntropyKernels, Autocast) {
  NEEDS_GPU();
  expect_right(op_named("cross_entropy_loss"),
               {"bf16[64,30522] i64[64] none reduction=1 autocast=1 grad=1",
                "bf16[1000,1001] i64[1000] f32[1001] smoothed=1 autocast=1 grad=1",
                "f16[1000,1000] i64[1000] none reduction=1 smoothed=1 autocast=1 grad=1"});
}

TEST_P(CrossEntropyKernels, ViewsAndEvaluation) {
  expect_right(
      op_named("cross_entropy_loss"),
      {"bf16[1000,97]:[128,1] i64[1000]:[2] none grad=1",
       "f32[1000,64]@4 i64[1000]@8 f32[64]@4 grad=1", "f32[1000,64]:[68,1] i64[1000] none grad=1",
       "bf16[1000,33]@2 i64[1000] none", "f32[2500,33] i64[2500] none reduction=1"});
}

TEST_P(CrossEntropyKernels, OffsetsPast32Bits) {
  NEEDS_GPU();
  expect_right(op_named("cross_entropy_loss"), {"bf16[3,50257]:[1073741831,1] i64[3] none grad=1"});
}

TEST_P(CrossEntropyKernels, RandomCases) {
  Picker pick;
  Cases cases;
  for (const int width : {1, 2, 3, 7, 17, 33, 256, 4097}) {
    const auto dtype = pick(at::kBFloat16, at::kHalf, at::kFloat);
    const int rows = pick(1001, 1024);
    const TensorSpec weight = pick(TensorSpec(), TensorSpec::contiguous(dtype, {width}));
    cases.push_back(TensorSpec::contiguous(dtype, {rows, width}).text() + " i64[" +
                    std::to_string(rows) + "] " + weight.text() + " ignore=-1 grad=1" +
                    (dtype == at::kHalf ? "" : pick("", " smoothed=1")));
  }
  expect_right(op_named("cross_entropy_loss"), cases);
}

class SoftmaxKernels : public RowKernels {
 protected:
  /// Forward and backward.
  static void expect_both_right(bool is_log, const Cases& tensors, std::size_t most = 1) {
    Cases pairs;
    for (const std::string& tensor : tensors) {
      pairs.push_back(std::string(tensor).append(" ").append(tensor));
    }
    expect_right(op_named(is_log ? "log_softmax" : "softmax"), tensors, most);
    expect_right(op_named(is_log ? "log_softmax_backward" : "softmax_backward"), pairs, most);
  }
};

TEST_P(SoftmaxKernels, AttentionRowsAndViews) {
  expect_both_right(false, {"f32[2,3,65,197]", "bf16[4,33,1024]", "f16[129,32]", "f32[40,65]@4"});
}

TEST_P(SoftmaxKernels, WideRows) {
  expect_both_right(false, {"bf16[9,50257]"}, 6);
  expect_both_right(true, {"f32[9,50257]", "bf16[5,262144]", "f32[5,300001]"});
  expect_both_right(false, {"f32[5,128256]"});
}

TEST_P(SoftmaxKernels, HalfToFloat) {
  NEEDS_GPU();
  expect_right(op_named("softmax"), {"f16[65,1001] half_to_float=1"});
  expect_right(op_named("log_softmax_backward"), {"f32[65,1001] f32[65,1001] half_to_float=1"});
}

TEST_P(SoftmaxKernels, OffsetsPast32Bits) {
  NEEDS_GPU();
  expect_right(op_named("softmax"), {"bf16[16385,131073]"});
}

TEST_P(SoftmaxKernels, RandomCases) {
  Picker pick;
  for (const int width : {1, 2, 3, 7, 17, 33, 4097}) {
    const auto dtype = pick(at::kBFloat16, at::kHalf, at::kFloat);
    const int rows = (2048 / width) + pick(9, 16);
    expect_both_right(pick(true, false), {TensorSpec::contiguous(dtype, {rows, width}).text()});
  }
}

class SumKernels : public RowKernels {};

TEST_P(SumKernels, BiasGradients) {
  expect_right(op_named("sum"), {"bf16[4099,1024] dims=1", "bf16[1003,1001] dims=1"}, 4);
  expect_right(op_named("sum"), {"bf16[4,77,30522] dims=3 keepdim=1", "f32[8197,1001] dims=1",
                                 "f16[16387,3] dims=1", "bf16[7,4097] dims=1"});
}

TEST_P(SumKernels, RowsChannelsAndTotals) {
  expect_right(op_named("mean"), {"f32[300,8192] dims=2 keepdim=1", "bf16[3,1024,7,7] dims=12",
                                  "f32[5,301,257] dims=2"});
  expect_right(op_named("sum"), {"bf16[50,16,14,14] dims=13", "f32[3,1000,5] dims=5",
                                 "bf16[1000003] dims=1", "f32[7,50257] dims=2"});
}

TEST_P(SumKernels, Views) {
  expect_right(op_named("sum"), {"bf16[300,1000]:[1028,1] dims=1", "f32[300,1001]@4 dims=1",
                                 "bf16[1000,300]:[1,1000] dims=2", "f16[1000,65]:[70,1]@2 dims=2",
                                 "f32[4,1000,9,9]:[81000,1,9000,1000] dims=13"});
}

TEST_P(SumKernels, KeptDimensionsInAnotherOrderThanTheResults) {
  expect_right(
      op_named("sum"),
      {"f32[2,3,4]:[1,2,6] dims=4", "f32[2,3,8,5,40]:[4800,1600,1,320,8] dims=16 keepdim=1",
       "bf16[3,5,7,24]:[24,504,72,1] dims=4", "bf16[5,3,1000]:[1,5,15] dims=4",
       "f32[3,5,9000]:[9000,27000,1] dims=4", "f16[3,5,7,9]:[63,189,1,7] dims=12"});
  expect_right(op_named("mean"), {"f32[3,5,7,9,11]:[11,33,1485,165,1] dims=16"});
}

TEST_P(SumKernels, ShortRowsHaveStocksBits) {
  NEEDS_GPU();
  for (const char* sizes : {"[16,32]", "[1003,40]", "[70001,64]", "[17,120]", "[333,128]",
                            "[333,136]", "[2051,256]", "[99,504]", "[300,96]:[104,1]"}) {
    expect_right(op_named("sum"), {fmt::format("f32{} dims=2", sizes)}, 2);
    expect_right(op_named("mean"), {fmt::format("bf16{} dims=2 keepdim=1", sizes)});
  }
  expect_right(op_named("sum"), {"f16[4,6,50,64]:[19200,64,384,1] dims=8"});
  expect_right(op_named("mean"), {"f32[4,50,6,72] dims=8"});
}

TEST_P(SumKernels, Widening) {
  NEEDS_GPU();
  expect_right(op_named("sum"),
               {"bf16[999,1024] dims=1 to_float=1", "f16[1024,999] dims=2 to_float=1"});
}

TEST_P(SumKernels, OffsetsPast32Bits) {
  NEEDS_GPU();
  expect_right(op_named("sum"), {"bf16[16385,131073] dims=1"});
  expect_right(op_named("sum"), {"bf16[1025,1001]:[2097153,1] dims=2"});
}

TEST_P(SumKernels, RandomCases) {
  Picker pick;
  for (int i = 0; i < 16; ++i) {
    const auto dtype = pick(at::kBFloat16, at::kFloat);
    const TensorSpec input = TensorSpec::contiguous(
        dtype, {pick(2, 3, 33), pick(17, 64, 257, 1000), pick(2, 7, 33, 128)});
    expect_right(*pick(&op_named("sum"), &op_named("mean")),
                 {input.text() + " dims=" + std::to_string(pick(1, 2, 3, 4, 5, 6))});
  }
}

class EmbeddingKernels : public RowKernels {};

TEST_P(EmbeddingKernels, RareAndRepeatedIndices) {
  expect_right(
      op_named("embedding_backward"),
      {"f32[4,1031,64] i64[4,1031] rows=50257 padding=-1",
       "bf16[4096,768] i64[4096] rows=2 padding=-1", "f32[4099,1100] i32[4099] rows=301 padding=0",
       "f32[8,512,64] i64[8,512]:[0,1] rows=512 padding=511"});
}

TEST_P(EmbeddingKernels, TinyAndMisalignedRows) {
  expect_right(op_named("embedding_backward"), {"f16[63,33] i64[63]:[2] rows=100 padding=-1",
                                                "f16[640,8]@2 i64[640] rows=129 padding=7",
                                                "f16[1,1] i64[1] rows=1000 padding=-1"});
}

TEST_P(EmbeddingKernels, TablesAtTheEdgesOfTheCountingSort) {
  expect_right(op_named("embedding_backward"), {"f32[5000,8] i64[5000] rows=256 padding=-1",
                                                "f32[5000,8] i32[5000] rows=511 padding=255",
                                                "f32[131073,4] i64[131073] rows=300 padding=-1",
                                                "f32[20000,2] i64[20000] rows=1000000 padding=-1"});
}

TEST_P(EmbeddingKernels, OffsetsPast32Bits) {
  NEEDS_GPU();
  expect_right(op_named("embedding_backward"),
               {"bf16[4096,4096] i64[4096] rows=524289 padding=-1"});
}

INSTANTIATE_TEST_SUITE_P(On, EmbeddingKernels, each_device(), device_name);
INSTANTIATE_TEST_SUITE_P(On, CrossEntropyKernels, each_device(), device_name);
INSTANTIATE_TEST_SUITE_P(On, SoftmaxKernels, each_device(), device_name);
INSTANTIATE_TEST_SUITE_P(On, SumKernels, each_device(), device_name);

TEST(RowOps, LeaveInvalidAndUnusualCallsToStock) {
  expect_refused(op_named("cross_entropy_loss"),
                 {"f32[8,15] f32[8,15] none", "f32[8,15] i64[7] none", "f32[8,15] i32[8] none",
                  "f32[8,15] i64[8] f32[14]", "bf16[8,15] i64[8] f32[15]", "f64[8,15] i64[8] none",
                  "f32[8,15]:[1,8] i64[8] none", "f32[8,15] i64[8] none reduction=3",
                  "f16[8,15] i64[8] none smoothed=1"});
  expect_refused(op_named("embedding_backward"),
                 {"f32[8,15] i64[7] rows=9", "f32[8,15] i64[8]", "f32[8,15] f32[8] rows=9",
                  "f32[8,15]:[0,0] i64[8] rows=9", "f32[8,15] i64[8] rows=9 padding=9"});
  expect_refused(op_named("softmax"), {"f32[]", "f32[8,15]:[16,1]", "bf16[8,15] half_to_float=1"});
  expect_refused(op_named("softmax_backward"),
                 {"f32[8,15]:[0,0] f32[8,15]", "f32[8,15] f16[8,15]", "f32[8,15] f32[15]"});
  expect_refused(op_named("sum"),
                 {"f32[8,15]", "f32[8,15] dims=4", "i64[8,15] dims=1", "f32[1,15] dims=1",
                  "f32[8,15]:[0,1] dims=1", "f32[8,15]:[30,2] dims=1", "f32[2,3,4,5] dims=5",
                  "f32[2,2,2,2,2,2]:[1,2,4,8,16,32] dims=32"});
}

#ifndef SIMMER_CPU_ONLY
TEST(RowKernelSources, EveryPathCompiles) {
  for (const char* text : {"f32[8,50257] i64[8] none reduction=1 grad=1",
                           "bf16[8,30522] i64[8] f32[30522] smoothed=1 autocast=1 grad=1",
                           "f16[8,32]@2 i64[8] none grad=1",
                           "f16[8,33]:[40,1] i64[8] none reduction=2 smoothed=1 autocast=1"}) {
    expect_compiled("fused", gpu_case(op_named("cross_entropy_loss"), text), 80,
                    "threads=512 chunks=4");
  }
  for (const auto& [op, text] :
       {std::pair("softmax", "f32[8,30522]"), std::pair("log_softmax", "bf16[8,262144]"),
        std::pair("softmax", "f16[8,33] half_to_float=1"),
        std::pair("softmax_backward", "bf16[8,50257] bf16[8,50257]"),
        std::pair("log_softmax_backward", "f32[8,128256] f32[8,128256]")}) {
    expect_compiled("tiled", gpu_case(op_named(op), text), 90, "threads=256 chunks=4 cluster=8");
  }
  expect_compiled("tiled", gpu_case(op_named("softmax"), "bf16[8,50257]"), 80,
                  "threads=1024 chunks=4");
  for (const char* text : {"bf16[999,768] dims=1", "f16[9,33] dims=1", "f32[9,50257] dims=2"}) {
    expect_compiled("split", gpu_case(op_named("sum"), text), 80, "blocks=4");
  }
  for (const char* text : {"bf16[99,40] dims=2", "f32[99,136] dims=2"}) {
    expect_compiled("short_rows", gpu_case(op_named("sum"), text), 80);
  }
  for (const char* text : {"bf16[8,64] i64[8] rows=9", "f32[8,33] i64[8] rows=9"}) {
    expect_compiled("sorted", gpu_case(op_named("embedding_backward"), text), 80, "counting=1");
  }
}

TEST(RowKernelSources, DamagedConfigurationsGiveNone) {
  const AssumedGpu gpu(90);
  const Case c = gpu_case(op_named("softmax"), "f32[8,15]");
  const Implementation& tiled = implementation_named(*c.op, "tiled");
  for (const char* text : {"", "threads=96 chunks=4", "threads=2048 chunks=4",
                           "threads=256 chunks=0", "threads=256 chunks=4 cluster=16"}) {
    EXPECT_TRUE(sources_of(tiled, c, Configuration::parse(text)).empty()) << text;
  }
  EXPECT_TRUE(sources_of(implementation_named(op_named("sum"), "split"),
                         gpu_case(op_named("sum"), "f32[8,15] dims=1"), {{"blocks", -1}})
                  .empty());
}
#endif

}  // namespace
}  // namespace simmer::test
