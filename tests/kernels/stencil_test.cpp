#include "helpers.h"
#include "kernels/convolution/stencil/tiling.h"

namespace simmer::test {
namespace {

using kernels::StencilTiling;
using Pair = Convolution::Pair;

struct Depthwise {
  at::ScalarType dtype = at::kBFloat16;
  std::array<std::int64_t, 4> input;
  Pair kernel{3, 3};
  Pair stride{1, 1};
  Pair padding{kernel[0] / 2, kernel[1] / 2};

  /// The forward pass with a bias, or the backward pass for the `wanted` gradients.
  Case case_of(bool channels_last, std::int64_t wanted) const {
    const auto spec = [&](c10::IntArrayRef sizes) {
      return Convolution::dense(dtype, sizes, channels_last);
    };
    Convolution::Attributes attributes{stride[0], stride[1], padding[0], padding[1],
                                       1,         1,         input[1],   wanted};
    Convolution::read_settings(dtype, attributes);
    Case c{.op = wanted == 0 ? &op_named("convolution") : &op_named("convolution_backward"),
           .device = {c10::kCUDA, 0},
           .inputs = {spec(input), spec({input[1], 1, kernel[0], kernel[1]})},
           .attributes = {attributes.begin(), attributes.end()}};
    c.inputs.push_back(wanted == 0 ? TensorSpec::contiguous(dtype, {input[1]})
                                   : spec(Convolution(c).output_sizes));
    return c;
  }

  std::vector<Case> cases(std::int64_t wanted = 7) const {
    return {case_of(false, 0), case_of(false, wanted), case_of(true, 0), case_of(true, wanted)};
  }
};

std::vector<Depthwise> random_layers(int count) {
  Picker pick;
  std::vector<Depthwise> layers;
  for (int i = 0; i < count; ++i) {
    const Pair kernel{pick(1, 2, 3, 5, 7), pick(1, 2, 3, 4, 7)};
    layers.push_back({.dtype = pick(at::kBFloat16, at::kHalf, at::kFloat),
                      .input = {pick(2, 5), pick(3, 34, 72), pick(7, 16, 33), pick(7, 14, 24, 33)},
                      .kernel = kernel,
                      .stride = {pick(1, 2), pick(1, 2)},
                      .padding = {pick(0, 1, 6) % kernel[0], pick(0, 1, 6) % kernel[1]}});
  }
  return layers;
}

class StencilKernels : public KernelTest {
 protected:
  static void expect_served(const std::vector<Case>& cases, std::size_t configurations) {
    KernelTest::expect_served(cases, configurations, "stencil");
  }
};

TEST_P(StencilKernels, UsualWindows) {
  expect_served(Depthwise{.input = {8, 96, 28, 28}, .kernel = {7, 7}}.cases(), 2);
  expect_served(Depthwise{.input = {8, 40, 56, 56}, .stride = {2, 2}}.cases(), 2);
}

TEST_P(StencilKernels, ThreadsWithSeveralTiles) {
  expect_served(Depthwise{.input = {64, 144, 56, 56}}.cases(), 1);
}

TEST_P(StencilKernels, SingleGradients) {
  for (const std::int64_t wanted : {1, 2, 5}) {
    expect_served(Depthwise{.input = {4, 24, 12, 12}}.cases(wanted), 1);
  }
}

TEST_P(StencilKernels, MisalignedAndBroadcastOperands) {
  std::vector<Case> cases = Depthwise{.input = {4, 24, 12, 16}}.cases();
  for (Case& c : cases) {
    c.inputs[Convolution::kInput].alignment = 4;
    c.inputs[Convolution::kWeight].alignment = c.inputs.back().alignment = 2;
  }
  cases.push_back(cases.back());
  cases.back().inputs.back().strides = {24, 1, 0, 0};
  expect_served(cases, 1);
}

TEST_P(StencilKernels, RandomCases) {
  for (const Depthwise& layer : random_layers(8)) {
    expect_served(layer.cases(), 1);
  }
}

INSTANTIATE_TEST_SUITE_P(On, StencilKernels, testing::Values(c10::kCUDA), device_name);

TEST(StencilTiling, EveryWindowThatSuitsGetsTilesThatCoverItsTensors) {
  std::vector<Depthwise> layers = random_layers(60);
  layers.push_back({.input = {2, 8, 64, 64}, .kernel = {7, 7}, .stride = {2, 2}});
  layers.push_back({.input = {2, 8, 64, 64}, .kernel = {1, 49}, .stride = {2, 2}});
  for (const Depthwise& layer : layers) {
    for (const Case& c : layer.cases()) {
      const Convolution conv(c);
      ASSERT_TRUE(StencilTiling::suits(conv)) << c.text();
      const auto configurations = StencilTiling::promising(conv);
      EXPECT_FALSE(configurations.empty()) << c.text();
      for (const Configuration& configuration : configurations) {
        const auto tiling = StencilTiling::of(conv, configuration);
        const StencilShape shape = tiling ? tiling->shape(1000) : StencilShape{};
        const std::int64_t rows = shape.tiles_down * configuration.get("rows");
        const std::int64_t columns = shape.tiles_across * configuration.get("columns");
        EXPECT_TRUE(rows >= shape.output_rows && columns >= shape.output_columns);
        EXPECT_TRUE(!conv.is_backward() || (rows * conv.stride[0] >= shape.input_rows &&
                                            columns * conv.stride[1] >= shape.input_columns));
        EXPECT_TRUE(shape.workers > 0 && (conv.channels_last || shape.workers % 32 == 0));
      }
    }
  }
}

TEST(StencilTiling, LeavesOtherWindowsAlone) {
  const auto suits = [](const Depthwise& layer) {
    return StencilTiling::suits(Convolution(layer.case_of(true, 0)));
  };
  EXPECT_TRUE(suits({.input = {2, 8, 64, 64}}));
  EXPECT_FALSE(suits({.input = {2, 8, 64, 64}, .kernel = {9, 9}}));
  EXPECT_FALSE(suits({.input = {2, 8, 64, 64}, .stride = {1, 3}}));
  EXPECT_FALSE(suits({.input = {2, 8, 64, 64}, .padding = {3, 1}}));
  EXPECT_FALSE(suits({.input = {1, 1024, 4, 1 << 14}}));
}

TEST(StencilSources, CompileFromAmpereOn) {
  for (const at::ScalarType dtype : {at::kBFloat16, at::kFloat}) {
    for (const Case& c : Depthwise{dtype, {2, 8, 16, 16}, {3, 3}, {2, 2}}.cases()) {
      const auto sources = expect_compiled("stencil", c, dtype == at::kFloat ? 120 : 80,
                                           "rows=1 columns=2 channels=1");
      EXPECT_EQ(sources.size(), Convolution(c).is_backward() ? 2 : 1);
    }
  }
}

}  // namespace
}  // namespace simmer::test
