#include "references/ops/convolution.h"

#include <c10/util/ScopeExit.h>

#include "helpers.h"
#include "kernels/convolution/route.h"
#include "support/planted.h"

namespace simmer::test {
namespace {

struct Layer {
  at::ScalarType dtype = at::kBFloat16;
  c10::DimVector input;
  std::int64_t filters;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  bool transposed = false;
  std::int64_t output_padding = 0;
  bool channels_last = false;

  /// The forward pass with a bias, or the backward pass for the `wanted` gradients.
  Case case_of(c10::Device device, std::int64_t wanted) const {
    const auto spec = [&](c10::IntArrayRef sizes) {
      return Convolution::dense(dtype, sizes, channels_last);
    };
    using enum Convolution::Attribute;
    constexpr std::array kDirections{std::array{kStrideW, kPaddingW, kDilationW, kOutputPaddingW},
                                     std::array{kStrideH, kPaddingH, kDilationH, kOutputPaddingH},
                                     std::array{kStrideD, kPaddingD, kDilationD, kOutputPaddingD}};
    Convolution::Attributes attributes{};
    c10::DimVector weight{filters, input[1] / groups};
    if (transposed) {
      std::swap(weight[0], weight[1]);
    }
    for (const auto& [of_stride, of_padding, of_dilation, of_output] :
         std::span(kDirections).first(input.size() - 2)) {
      weight.push_back(kernel);
      attributes[of_stride] = stride;
      attributes[of_padding] = padding;
      attributes[of_dilation] = dilation;
      attributes[of_output] = output_padding;
    }
    attributes[kGroups] = groups;
    attributes[kWanted] = wanted;
    attributes[kTransposed] = transposed ? 1 : 0;
    Convolution::read_settings(dtype, attributes);
    Case c{.op = wanted == 0 ? &op_named("convolution") : &op_named("convolution_backward"),
           .device = device,
           .inputs = {spec(input),
                      Convolution::dense(dtype, weight, channels_last && input.size() > 3)},
           .attributes = {attributes.begin(), attributes.end()}};
    c10::DimVector output = wanted == 0 ? input : Convolution(c).output_sizes;
    if (output.size() > input.size()) {
      output.erase(output.begin() + 2);
    }
    c.inputs.push_back(wanted == 0 ? TensorSpec::contiguous(dtype, {filters}) : spec(output));
    return c;
  }
};

class ConvolutionKernels : public OnEachDevice {
 protected:
  void SetUp() override {
    if (GetParam() == c10::kCPU) {
      GTEST_SKIP() << "the routes exist only on a GPU";
    }
    OnEachDevice::SetUp();
  }

  /// Both passes in both layouts.
  static void expect_served(std::initializer_list<Layer> layers, std::int64_t wanted = 7) {
    in_trial([&](auto& context) {
      for (Layer layer : layers) {
        int ran = 0;
        for (const bool channels_last : {false, true}) {
          layer.channels_last = channels_last;
          for (const Case& c : {layer.case_of(device(), 0), layer.case_of(device(), wanted)}) {
            ran += expect_conformance(*c.op, c.text(), context);
          }
        }
        EXPECT_GE(ran, 2);
      }
    });
  }
};

TEST_P(ConvolutionKernels, Pointwise) {
  expect_served({{.input = {8, 64, 28, 28}, .filters = 136},
                 {.dtype = at::kHalf, .input = {8, 130, 7, 7}, .filters = 67},
                 {.input = {32, 96, 1, 1}, .filters = 40}});
}

TEST_P(ConvolutionKernels, PointwiseOnRaggedPlanes) {
  expect_served({{.input = {9, 328, 14, 14}, .filters = 131},
                 {.dtype = at::kHalf, .input = {33, 72, 7, 7}, .filters = 264},
                 {.input = {5, 16, 5, 6}, .filters = 24}});
}

TEST_P(ConvolutionKernels, PatchesWithGapsAndLeftovers) {
  expect_served({{.input = {4, 3, 70, 67}, .filters = 96, .kernel = 16, .stride = 16},
                 {.input = {4, 32, 15, 14}, .filters = 64, .stride = 2},
                 {.input = {4, 24, 14, 14}, .filters = 48, .kernel = 2, .stride = 2}});
}

TEST_P(ConvolutionKernels, OddChannels) {
  expect_served(
      {{.input = {4, 3, 65, 64}, .filters = 64, .kernel = 7, .stride = 2, .padding = 3},
       {.dtype = at::kHalf, .input = {3, 17, 20, 33}, .filters = 21, .kernel = 3, .padding = 1}});
}

TEST_P(ConvolutionKernels, DepthwiseAndGrouped) {
  expect_served(
      {{.input = {4, 96, 28, 28}, .filters = 96, .kernel = 7, .padding = 3, .groups = 96},
       {.input = {4, 40, 17, 19}, .filters = 80, .kernel = 3, .stride = 2, .groups = 40},
       {.input = {4, 64, 14, 14}, .filters = 64, .kernel = 3, .dilation = 2, .groups = 8}});
}

TEST_P(ConvolutionKernels, Fp32) {
  expect_served({{.dtype = at::kFloat, .input = {8, 64, 28, 28}, .filters = 64, .kernel = 3}});
}

TEST_P(ConvolutionKernels, SingleGradients) {
  for (const std::int64_t wanted : {1, 2}) {
    expect_served({{.input = {4, 20, 8, 8}, .filters = 64}}, wanted);
  }
}

TEST_P(ConvolutionKernels, OneDirection) {
  expect_served(
      {{.input = {4, 80, 300}, .filters = 128, .kernel = 3, .stride = 2, .padding = 1},
       {.input = {4, 96, 250}, .filters = 96, .kernel = 4, .padding = 3, .groups = 96},
       {.input = {4, 64, 100}, .filters = 72},
       {.dtype = at::kHalf, .input = {4, 1, 999}, .filters = 32, .kernel = 5, .stride = 5}});
}

TEST_P(ConvolutionKernels, ThreeDirections) {
  expect_served({{.input = {2, 16, 9, 12, 10}, .filters = 32, .kernel = 3, .padding = 1},
                 {.input = {3, 3, 8, 17, 16}, .filters = 44, .kernel = 4, .stride = 4}});
}

TEST_P(ConvolutionKernels, Transposed) {
  expect_served(
      {{.input = {4, 32, 9, 12}, .filters = 24, .kernel = 2, .stride = 2, .transposed = true},
       {.input = {4, 20, 9, 12},
        .filters = 3,
        .kernel = 3,
        .stride = 2,
        .padding = 1,
        .transposed = true,
        .output_padding = 1},
       {.input = {2, 16, 4, 5, 6}, .filters = 8, .kernel = 2, .stride = 2, .transposed = true},
       {.input = {4, 32, 50}, .filters = 16, .kernel = 8, .stride = 4, .transposed = true}});
}

TEST_P(ConvolutionKernels, UnderCudnnsBenchmark) {
  at::globalContext().setBenchmarkCuDNN(true);
  const auto restore = c10::make_scope_exit([] { at::globalContext().setBenchmarkCuDNN(false); });
  expect_served(
      {{.input = {4, 3, 33, 32}, .filters = 16, .kernel = 3},
       {.input = {4, 24, 50}, .filters = 24, .kernel = 3, .groups = 24},
       {.input = {4, 16, 7, 6}, .filters = 24, .kernel = 2, .stride = 2, .transposed = true}});
}

TEST_P(ConvolutionKernels, ViewsAndBroadcasts) {
  const std::string window = " stride_h=1 stride_w=1 dilation_h=1 dilation_w=1 groups=1";
  in_trial([&](auto& context) {
    EXPECT_GT(
        expect_conformance(op_named("convolution"),
                           "bf16[4,32,8,8]:[4096,128,16,2] bf16[24,32,1,1] none" + window, context),
        0);
    EXPECT_GT(expect_conformance(
                  op_named("convolution_backward"),
                  "bf16[4,32,8,8]@2 bf16[48,32,1,1] bf16[4,48,8,8]:[48,1,0,0] wanted=3" + window,
                  context),
              0);
  });
}

TEST_P(ConvolutionKernels, RandomCases) {
  Picker pick;
  for (int i = 0; i < 6; ++i) {
    expect_served({{.dtype = pick(at::kBFloat16, at::kHalf),
                    .input = {pick(2, 5), pick(7, 33, 64), pick(5, 16), pick(4, 33)},
                    .filters = pick(17, 64, 129),
                    .kernel = pick(1, 2, 3),
                    .stride = pick(1, 2, 3),
                    .padding = pick(0, 0, 1)}});
  }
}

INSTANTIATE_TEST_SUITE_P(On, ConvolutionKernels, each_device(), device_name);

class ConvolutionOp : public OnEachDevice {};

TEST_P(ConvolutionOp, TheReferenceTellsRightFromWrong) {
  const auto passes = [](const Case& c, double factor) {
    const PlantedPlan plan([&](const Call& call, Memory& /*memory*/) {
      Operands wide;
      wide.attributes = c.attributes;
      for (const at::Tensor* input : call.inputs) {
        wide.inputs.push_back(input->to(at::kDouble).mul(factor));
      }
      Outputs results = c.op->stock(wide.call());
      for (at::Tensor& result : results) {
        result = result.to(at::kFloat);
      }
      return results;
    });
    bool has_passed = false;
    in_trial([&](auto& context) {
      has_passed = !tuner::Validator(c, context, 1).on_generated_data(plan, false);
    });
    return has_passed;
  };
  for (const Layer& layer : {Layer{at::kFloat, {8, 24, 26, 26}, 36, 3, 1, 1, 1, 1},
                             Layer{at::kFloat, {8, 24, 26, 26}, 36, 3, 1, 1, 1, 12},
                             Layer{at::kFloat, {8, 24, 300}, 36, 3, 2, 1, 1, 1, true, 1}}) {
    for (const Case& c : {layer.case_of(device(), 0), layer.case_of(device(), 7)}) {
      EXPECT_TRUE(passes(c, 1)) << c.text();
      EXPECT_FALSE(passes(c, 1.001)) << c.text();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, ConvolutionOp, testing::Values(c10::kCPU), device_name);

TEST(ConvolutionCases, InvalidAndHugeCallsAreRefused) {
  const auto is_accepted = [](const Layer& layer) {
    return op_named("convolution").accepts(layer.case_of(c10::kCPU, 0));
  };
  EXPECT_TRUE(is_accepted({.input = {2, 6, 4, 4}, .filters = 4, .kernel = 4, .groups = 2}));
  EXPECT_FALSE(is_accepted({.input = {2, 6, 4, 4}, .filters = 4, .kernel = 5}));
  EXPECT_FALSE(is_accepted({.input = {2, 6, 4, 4}, .filters = 4, .groups = 3}));
  EXPECT_FALSE(is_accepted({.input = {2, 6, 4, 4}, .filters = 4, .stride = 0}));
  EXPECT_FALSE(is_accepted({.input = {2, 6, 4, 4}, .filters = 4, .padding = -1}));
  EXPECT_FALSE(is_accepted({.input = {2, 6, 4}, .filters = 4, .stride = 2, .output_padding = 1}));
  EXPECT_FALSE(is_accepted({.input = {2, 6, 4, 4, 4}, .filters = 6, .groups = 6}));
  EXPECT_FALSE(is_accepted({.input = {2, 6, 4}, .filters = 4, .padding = 2, .transposed = true}));
  EXPECT_FALSE(is_accepted({.input = {1024, 8, 128, 128}, .filters = 128}));
}

TEST(Planes, CompileForHopper) {
  const c10::Device gpu(c10::kCUDA, 0);
  expect_compiled("planes", Layer{at::kBFloat16, {2, 8, 14, 14}, 8}.case_of(gpu, 3), 90);
  expect_compiled("planes", Layer{at::kHalf, {2, 8, 7, 7}, 8}.case_of(gpu, 0), 90, "width=256");
}

TEST(Route, CompilesFromAmpereOn) {
  for (const int capability : {80, 90, 120}) {
    for (const at::ScalarType dtype : {at::kHalf, at::kFloat}) {
      const Convolution conv(Layer{dtype, {2, 8, 4, 4}, 8}.case_of(c10::kCPU, 0));
      EXPECT_TRUE(kernels::compile(kernels::convolution::Route::source(conv), capability)
                      .starts_with("\177ELF"));
    }
  }
}

}  // namespace
}  // namespace simmer::test
