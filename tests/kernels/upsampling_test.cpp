#include "references/ops/upsampling.h"

#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>

#include <cmath>

#include "helpers.h"
#include "references/ops/convolution.h"
#include "tuner/validation/shadow.h"

namespace simmer::test::upsampling {
namespace {

struct Layer {
  at::ScalarType dtype;
  c10::DimVector sizes;
  double factor;
  bool is_channels_last = false;
  bool names_factor = true;
  bool aligns_corners = false;
};

void add_cases(std::vector<Case>& cases, const Layer& layer) {
  c10::DimVector resized = layer.sizes;
  for (const int dim : {2, 3}) {
    resized[dim] = std::floor(static_cast<double>(resized[dim]) * layer.factor);
  }
  for (const Op* op : ops_of_family("upsampling")) {
    const bool is_backward = op->name().ends_with("_backward");
    const c10::DimVector& to = is_backward ? layer.sizes : resized;
    const TensorSpec input = Convolution::dense(layer.dtype, is_backward ? resized : layer.sizes,
                                                layer.is_channels_last);
    cases.push_back(Case::parse(
        *op, c10::kCPU,
        fmt::format("{0} height={1} width={2} factor_down={3} factor_across={3} corners={4:d}",
                    input.text(), to[2], to[3], layer.names_factor ? layer.factor : 0,
                    layer.aligns_corners && op->name().starts_with("upsample_bilinear"))));
  }
}

std::vector<Case> usual_cases() {
  std::vector<Case> cases;
  for (const bool last : {false, true}) {
    add_cases(cases, {at::kBFloat16, {3, 24, 12, 16}, 2, last});
    add_cases(cases, {at::kFloat, {2, 19, 17, 9}, 3.7, last, false, true});
  }
  return cases;
}

std::vector<Case> random_cases(int layers) {
  Picker pick;
  std::vector<Case> cases;
  for (int i = 0; i < layers; ++i) {
    add_cases(cases, {pick(at::kBFloat16, at::kHalf, at::kFloat),
                      {pick(2, 5), pick(3, 8, 20), pick(4, 14, 33), pick(5, 14, 32)},
                      pick(0.3, 0.5, 1.3, 2.0, 2.5, 8.0),
                      pick(false, true),
                      pick(false, true),
                      pick(false, true)});
  }
  return cases;
}

TEST(UpsamplingOps, ReferencesAndStridesAgreeWithStock) {
  at::Generator random = at::detail::createCPUGenerator(1);
  for (Case c : usual_cases()) {
    c.inputs[0].dtype = at::kFloat;
    ASSERT_TRUE(c.op->accepts(c)) << c.text();
    tuner::Shadow data(c);
    c.op->generate(c, 0, data.operands(), random);
    const at::Tensor stock = c.op->stock(data.operands().call())[0];
    EXPECT_EQ(Upsampling(c).result.text(), TensorSpec::of(stock).text());
    Operands wide = data.operands();
    wide.inputs[0] = wide.inputs[0].to(at::kDouble);
    EXPECT_TRUE(stock.to(at::kDouble).allclose(c.op->reference(c, wide)[0].value, 0, 1e-4))
        << c.op->name() << " " << c.text();
  }
}

TEST(UpsamplingOps, AFactorKeepsItsBitsInTheText) {
  const Op& op = op_named("upsample_nearest2d");
  const std::string text = "f32[1,2,9,9] height=3 width=18 factor_down=0.3333333333333333";
  EXPECT_EQ(gpu_case(op, text).text(), text);
  EXPECT_THROW(gpu_case(op, text + "x"), std::invalid_argument);
}

TEST(UpsamplingOps, InvalidAndUnusualCallsAreLeftToStock) {
  expect_refused(
      op_named("upsample_bilinear2d"),
      {"f32[2,3,8] height=16 width=16", "f32[2,3,8,8] height=8 width=8", "f32[2,3,8,8] height=16",
       "f64[2,3,8,8] height=16 width=16", "f32[2,3,8,8] height=16 width=16 factor_down=0.5",
       "f32[64,64,8,8] height=1024 width=1024"});
}

#ifndef SIMMER_CPU_ONLY
TEST(UpsamplingSources, CompileWithoutAGpu) {
  std::vector<Case> cases;
  add_cases(cases, {at::kHalf, {3, 24, 12, 16}, 2, true});
  for (const Case& c : cases) {
    expect_compiled(Upsampling(c).is_bilinear ? "bilinear" : "nearest", c, 80);
  }
}
#endif

using UpsamplingKernels = KernelTest;

TEST_P(UpsamplingKernels, UsualFactors) { expect_served(usual_cases(), 3); }
TEST_P(UpsamplingKernels, RandomCases) { expect_served(random_cases(10), 1); }

TEST_P(UpsamplingKernels, SlicesOfChannelsAndSinglePixels) {
  std::vector<Case> cases;
  for (const Op* op : ops_of_family("upsampling")) {
    for (const char* text : {"f32[4,16,20,24]:[19200,1,960,40] height=10 width=12",
                             "bf16[4,13,20,24]:[19200,480,24,1]@2 height=31 width=24",
                             "f32[8,64,1,1] height=9 width=7", "f32[8,256,9,7] height=1 width=1"}) {
      cases.push_back(gpu_case(*op, text));
    }
  }
  expect_served(cases, 1);
}

INSTANTIATE_TEST_SUITE_P(On, UpsamplingKernels, testing::Values(c10::kCUDA), device_name);

}  // namespace
}  // namespace simmer::test::upsampling
