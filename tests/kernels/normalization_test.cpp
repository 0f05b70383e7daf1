#include <ATen/CPUGeneratorImpl.h>
#include <gmock/gmock.h>

#include "helpers.h"
#include "references/ops/batch_norm.h"
#include "references/ops/group_norm.h"
#include "references/ops/layer_norm.h"

#ifndef SIMMER_CPU_ONLY
#include "kernels/layer_norm/cuda/tiling.h"
#endif

namespace simmer::test::norms {
namespace {

using c10::str;

constexpr std::size_t kAll = std::numeric_limits<std::size_t>::max();

/// The forward and the backward case of one layer.
struct Layer {
  std::array<const Op*, 2> ops;
  std::array<std::string, 2> texts;

  Case parsed(int pass) const { return gpu_case(*ops.at(pass), texts.at(pass)); }
};

/// Without a `dtype` it has neither parameters nor running statistics.
Layer batch_norm(const std::string& x, const std::string& dtype = "f32", bool cudnn = false) {
  const std::string sizes = str("[", TensorSpec::parse(x).sizes[1], "]");
  const std::string vector = dtype.empty() ? " none" : " " + dtype + sizes;
  const char* const backend = cudnn ? " cudnn=1" : "";
  return {{&op_named("batch_norm"), &op_named("batch_norm_backward")},
          {str(x, vector, vector, vector, vector, dtype.empty() ? "" : " -> #3 #4", backend),
           str(x, vector, " ", x, " f32", sizes, " f32", sizes, " mask=", dtype.empty() ? 1 : 7,
               backend)}};
}

/// Has the parameters that `mask` asks gradients of. RMS norm is not `centred`.
Layer row_norm(const std::string& x, bool centred, int mask, int dims = 1) {
  const TensorSpec spec = TensorSpec::parse(x);
  const std::string parameter =
      TensorSpec::contiguous(spec.dtype, c10::IntArrayRef(spec.sizes).slice(spec.dim() - dims))
          .text();
  c10::DimVector sizes = spec.sizes;
  std::fill(sizes.end() - dims, sizes.end(), 1);
  const std::string statistic = TensorSpec::contiguous(at::kFloat, sizes).text();
  const std::string inputs =
      str(x, " ", mask >= 2 ? parameter : "none", " ", mask >= 4 ? parameter : "none");
  return {centred ? std::array{&op_named("layer_norm"), &op_named("layer_norm_backward")}
                  : std::array{&op_named("rms_norm"), &op_named("rms_norm_backward")},
          {str(inputs, " dims=", dims), str(inputs, " ", x, " ", centred ? statistic : "none", " ",
                                            statistic, " dims=", dims, " mask=", mask)}};
}

Layer layer_norm(const std::string& x, int mask = 7, int dims = 1) {
  return row_norm(x, true, mask, dims);
}

Layer rms_norm(const std::string& x, int mask = 3) { return row_norm(x, false, mask); }

Layer group_norm(const std::string& x, int groups, int mask = 7) {
  const TensorSpec spec = TensorSpec::parse(x);
  const std::string parameter =
      mask > 1 ? TensorSpec::contiguous(spec.dtype, {spec.sizes[1]}).text() : "none";
  const std::string statistic = TensorSpec::contiguous(spec.dtype, {spec.sizes[0], groups}).text();
  return {{&op_named("group_norm"), &op_named("group_norm_backward")},
          {str(x, " ", parameter, " ", mask >= 4 ? parameter : "none", " groups=", groups),
           str(x, " ", parameter, " ", x, " ", statistic, " ", statistic, " groups=", groups,
               " mask=", mask)}};
}

std::string channels_last(const char* dtype, int n, int c, int h, int w) {
  return str(dtype, "[", n, ",", c, ",", h, ",", w, "]:[", 1LL * h * w * c, ",1,", w * c, ",", c,
             "]");
}

class NormKernels : public OnEachDevice {
 protected:
  static void expect_served(const std::vector<Layer>& layers, std::size_t most = kAll) {
    in_trial([&](auto& context) {
      for (const auto& [ops, texts] : layers) {
        EXPECT_GT(expect_conformance(*ops[0], texts[0], context, most), 0) << texts[0];
        EXPECT_GT(expect_conformance(*ops[1], texts[1], context, most), 0) << texts[1];
      }
    });
  }

  static void expect_same_bits_without_patience(const Layer& layer) {
    in_trial([&](auto& context) {
      for (const int pass : {0, 1}) {
        Case c = layer.parsed(pass);
        c.device = device();
        const Implementation& ours = *Registry::built_in().implementations(c).back();
        Configuration configuration = ours.configurations(c).front();
        const auto patient = ours.prepare(c, configuration, Wait::kYes);
        configuration.add("patience", 0);
        const auto hasty = ours.prepare(c, configuration, Wait::kYes);
        tuner::Shadow data = tuner::Validator(c, context, 1).generate(0);
        TorchMemory memory(c.device);
        const Outputs expected = patient->run(data.operands().call(), memory);
        const Outputs found = hasty->run(data.operands().call(), memory);
        for (std::size_t i = 0; i < expected.size(); ++i) {
          EXPECT_TRUE(found[i].equal(expected[i])) << c.text() << ": result " << i;
        }
      }
    });
  }
};

using BatchNormKernels = NormKernels;
using GroupNormKernels = NormKernels;
using LayerNormKernels = NormKernels;
using RowNormKernels = NormKernels;

TEST_P(BatchNormKernels, PlanesOfEveryWidthAndChannelsOfManyTiles) {
  expect_served({batch_norm("bf16[33,256,28,28]"), batch_norm("bf16[64,512,14,14]"),
                 batch_norm("bf16[200,1024,7,7]"), batch_norm("f32[9,256,40,52]")});
}

TEST_P(BatchNormKernels, ChannelsLast) {
  expect_served({batch_norm(channels_last("bf16", 9, 1000, 13, 11)),
                 batch_norm(channels_last("f32", 5, 259, 17, 9)), batch_norm("bf16[777,1024]"),
                 batch_norm(channels_last("f16", 40, 24, 33, 35)), batch_norm("bf16[9,70000]")});
}

TEST_P(BatchNormKernels, AsCudnn) {
  expect_served(
      {batch_norm("f16[33,512,28,28]", "f32", true), batch_norm("f32[9,512,40,52]", "f32", true),
       batch_norm(channels_last("f16", 16, 512, 14, 14), "f32", true),
       batch_norm(channels_last("f32", 16, 512, 14, 14), "f32", true)},
      1);
}

TEST_P(BatchNormKernels, NarrowOrAbsentParametersAndMisalignedData) {
  expect_served({batch_norm("bf16[8,512,16,16]", "bf16"), batch_norm("bf16[1,512,64,64]", ""),
                 batch_norm("bf16[8,512,16,16]@2"), batch_norm("bf16[2,1000,2,3,4]")},
                1);
}

TEST_P(BatchNormKernels, ChannelsTooLargeToStayOnChip) {
  expect_served({batch_norm("bf16[2,3,4096,2048]")}, 1);
}

TEST_P(BatchNormKernels, BlocksThatDoNotWaitForOneAnotherGiveTheSameBits) {
  expect_same_bits_without_patience(batch_norm("bf16[64,40,56,56]"));
}

TEST_P(BatchNormKernels, OffsetsPast32Bits) {
  expect_served(
      {batch_norm("bf16[257,8192,32,32]"), batch_norm(channels_last("bf16", 257, 8192, 32, 32))},
      1);
}

TEST_P(BatchNormKernels, RandomCases) {
  Picker pick;
  std::vector<Layer> layers;
  for (int i = 0; i < 12; ++i) {
    const char* const dtype = pick("bf16", "f32");
    const std::array sizes{pick(2, 3, 33, 130), pick(257, 520, 1024), pick(1, 2, 7, 17),
                           pick(1, 3, 8, 33)};
    const auto [n, c, h, w] = sizes;
    layers.push_back(batch_norm(pick(true, false)
                                    ? channels_last(dtype, n, c, h, w)
                                    : str(dtype, "[", n, ",", c, ",", h, ",", w, "]")));
  }
  expect_served(layers, 1);
}

TEST_P(GroupNormKernels, PlanesOfOneTileAndOfMany) {
  expect_served({group_norm("f32[16,320,32,32]", 32), group_norm("bf16[4,256,160,160]", 64)});
}

TEST_P(GroupNormKernels, SmallPlanesThatShareABlock) {
  expect_served({group_norm("f32[8,1280,16,16]", 16), group_norm("bf16[16,448,8,8]", 32),
                 group_norm("f16[9,120,32,32]", 4), group_norm("bf16[16,232,7,7]", 8)});
}

TEST_P(GroupNormKernels, BlocksThatDoNotWaitForOneAnotherGiveTheSameBits) {
  expect_same_bits_without_patience(group_norm("f32[32,1232,16,16]", 16));
}

TEST_P(GroupNormKernels, OddPlanesMasksAndMisalignedData) {
  expect_served({group_norm("f16[16,300,7,7]", 300, 3), group_norm("f32[500,6,35]", 1, 1),
                 group_norm("f32[16,320,2,4,8]@4", 32, 5)});
}

TEST_P(GroupNormKernels, OffsetsPast32Bits) {
  expect_served({group_norm("bf16[2049,256,64,64]", 32, 1)}, 1);
}

TEST_P(GroupNormKernels, RandomCases) {
  Picker pick;
  std::vector<Layer> layers;
  for (int i = 0; i < 6; ++i) {
    const std::array sizes{pick(8, 17), pick(32, 65), pick(1, 3, 5), pick(33, 250, 4097)};
    const auto [batch, groups, channels, plane] = sizes;
    layers.push_back(
        group_norm(str("f32[", batch, ",", groups * channels, ",", plane, "]"), groups));
  }
  expect_served(layers, 1);
}

TEST_P(LayerNormKernels, RaggedRowsAndOtherRanks) {
  expect_served({layer_norm("f32[1001,3]"), layer_norm("f32[7,150,33]"),
                 layer_norm("f32[130,4097]"), layer_norm("f32[2,3,170,8,32]", 7, 2)},
                1);
}

TEST_P(LayerNormKernels, EveryMaskAndAbsentParameters) {
  for (int mask = 1; mask <= 7; ++mask) {
    expect_served({layer_norm("f32[500,768]", mask)}, 1);
  }
}

TEST_P(RowNormKernels, EveryConfiguration) {
  expect_served({layer_norm("f32[5001,768]"), layer_norm("bf16[3001,1024]")});
}

TEST_P(RowNormKernels, NarrowWideAndMisalignedRows) {
  expect_served({layer_norm("f16[50001,32]"), layer_norm("bf16[300,16384]"),
                 layer_norm("f32[300,16384]"), layer_norm("f16[1000,256]@2")},
                1);
}

TEST_P(RowNormKernels, RmsNorm) {
  expect_served({rms_norm("bf16[4,513,2048]"), rms_norm("f32[1001,1000]"),
                 rms_norm("f32[1001,1000]", 1), rms_norm("f16[3000,130]", 2)},
                1);
}

TEST_P(RowNormKernels, OffsetsPast32Bits) {
  expect_served({layer_norm("bf16[2097200,1024]", 1)}, 1);
}

TEST_P(RowNormKernels, RandomCases) {
  Picker pick;
  std::vector<Layer> layers;
  for (int i = 0; i < 8; ++i) {
    const char* const dtype = pick("bf16", "f16", "f32");
    const int rows = pick(257, 1000, 4099);
    const std::string x = str(dtype, "[", rows, ",", pick(2, 7, 17, 96, 250, 1280, 5120), "]");
    layers.push_back(pick(true, false) ? layer_norm(x) : rms_norm(x));
  }
  expect_served(layers, 1);
}

INSTANTIATE_TEST_SUITE_P(On, BatchNormKernels, testing::Values(c10::kCUDA), device_name);
INSTANTIATE_TEST_SUITE_P(On, GroupNormKernels, testing::Values(c10::kCUDA), device_name);
INSTANTIATE_TEST_SUITE_P(On, LayerNormKernels, each_device(), device_name);
INSTANTIATE_TEST_SUITE_P(On, RowNormKernels, testing::Values(c10::kCUDA), device_name);

#ifndef SIMMER_CPU_ONLY
TEST(NormSources, BatchNormCompiles) {
  for (const Layer& layer :
       {batch_norm("bf16[2,8,8]"), batch_norm("f16[2,3,49]", "f16"), batch_norm("f32[2,3,2]")}) {
    for (const int pass : {0, 1}) {
      expect_compiled("planes", layer.parsed(pass), 90, "tile=16 passes=2");
      expect_compiled("columns", layer.parsed(pass), 80);
    }
  }
}

TEST(NormSources, GroupNormCompiles) {
  using testing::HasSubstr;
  for (const char* x : {"f32[2,32,64]", "bf16[2,32,33]"}) {
    EXPECT_THAT(expect_compiled("groups", group_norm(x, 32).parsed(0), 80).at(0).prelude,
                HasSubstr("kThreads = 32;\nconstexpr int kLanes = 32;"));
    EXPECT_THAT(expect_compiled("groups", group_norm(x, 2).parsed(1), 90).at(0).prelude,
                HasSubstr("kThreads = 128;\nconstexpr int kLanes = 8;"));
  }
}

TEST(NormSources, LayerNormCompiles) {
  for (const Layer& layer :
       {layer_norm("f32[2,768]"), layer_norm("f16[2,7]"), rms_norm("bf16[2,8192]")}) {
    for (const int pass : {0, 1}) {
      expect_compiled("rows", layer.parsed(pass), 90);
    }
  }
  EXPECT_NE(kernels::compile(kernels::column_sums_source(at::kBFloat16), 80), "");
}
#endif

/// On the CPU, so that it runs without a GPU.
void expect_definition_matches_stock(const Layer& layer) {
  for (const int pass : {0, 1}) {
    Case c = layer.parsed(pass);
    c.device = c10::kCPU;
    ASSERT_TRUE(c.op->accepts(c)) << c.text();
    tuner::Shadow data(c);
    Operands& operands = data.operands();
    at::Generator random = at::detail::createCPUGenerator(1);
    c.op->generate(c, 0, operands, random);
    Operands wide = operands;
    std::ranges::transform(wide.inputs, wide.inputs.begin(), [](const at::Tensor& input) {
      return input.defined() ? input.to(at::kDouble) : input;
    });
    const std::vector<Truth> truths = c.op->reference(c, wide);
    Outputs results = c.op->stock(operands.call());
    results.append(operands.destinations.begin(), operands.destinations.end());
    ASSERT_EQ(results.size(), truths.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      EXPECT_TRUE(!results[i].defined() ||
                  (results[i].sizes() == truths[i].value.sizes() &&
                   results[i].to(at::kDouble).allclose(truths[i].value, 1e-5, 1e-5)))
          << c.text() << ": result " << i;
    }
  }
}

TEST(NormOps, DefinitionsMatchStock) {
  for (const Layer& layer : {batch_norm("f32[4,5,3,2]"), batch_norm("f32[4,5,3]", ""),
                             batch_norm(channels_last("f32", 4, 5, 3, 2)),
                             group_norm("f32[4,6,5]", 2), group_norm("f32[4,6,5,2]", 3, 1)}) {
    expect_definition_matches_stock(layer);
  }
}

TEST(NormOps, InvalidAndUnusualCallsAreLeftToStock) {
  expect_refused(op_named("batch_norm"),
                 {"f32[8] none none none none", "f32[1,8,1] none none none none",
                  "f32[4,8,2]:[32,4,2] none none none none", "f32[4,8] f32[7] none none none",
                  "f32[4,8] f16[8] none none none", "f16[4,8] f16[8] f32[8] none none",
                  "f32[4,8] none none f32[8] none -> #3", "f64[4,8] none none none none",
                  "bf16[4,8,2] f32[8] f32[8] none none cudnn=1"});
  expect_refused(op_named("batch_norm_backward"),
                 {"f32[4,8,2] f32[8] f32[4,8,2]:[0,0,0] f32[8] f32[8] mask=7",
                  "f32[4,8,2] none f32[4,8,2] f32[8] f32[8] mask=7",
                  "f32[4,8,2] f32[8] f32[4,8,2] none none mask=7",
                  "f32[4,8] f32[8] f32[4,8] f32[8] f32[8] mask=1"});
  expect_refused(op_named("group_norm"),
                 {"f32[4,8,2] none none", "f32[4,8,2] none none groups=3",
                  "f16[4,8,2] f32[8] none groups=2", "f32[4,8,2]:[16,1,8] none none groups=2"});
  expect_refused(op_named("group_norm_backward"),
                 {"f32[4,8,2] none f32[4,8,2] f32[4,2] f32[4,2] groups=2 mask=7",
                  "f32[4,8,2] none f32[4,8,2] f32[4,4] f32[4,4] groups=2 mask=1"});
  expect_refused(
      op_named("layer_norm"),
      {"f32[4,8] none none", "f32[4,8] none none dims=3", "f32[4,8]:[16,2] none none dims=1",
       "f32[4,8] f32[1,8] none dims=1", "f16[4,8] f32[8] none dims=1"});
  expect_refused(op_named("layer_norm_backward"),
                 {"f32[4,8] none none f32[4,8] f32[4,1] f32[4,1] dims=1 mask=3",
                  "f32[4,8] none none f32[4,8]:[0,0] f32[4,1] f32[4,1] dims=1 mask=1",
                  "f32[4,8] none none f32[4,8] f32[3,1] f32[4,1] dims=1 mask=1"});
}

}  // namespace
}  // namespace simmer::test::norms
