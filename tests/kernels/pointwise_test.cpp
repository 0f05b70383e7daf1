#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numbers>
#include <numeric>
#include <random>

#include "kernels/pointwise/launches.h"
#include "references/support/mapping.h"
#include "support/conformance.h"
#include "support/devices.h"
#include "tuner/validation/shadow.h"

namespace simmer::test {
namespace {

/// An op's name, a space, and a case.
using Lines = std::vector<std::string>;

const Lines kCopies{"copy bf16[4099] -> f32[4099]",
                    "copy f32[33,72]:[80,1] -> bf16[33,72]",
                    "copy bf16[3,5,7,64]:[2240,64,320,1] -> bf16[3,5,7,64]",
                    "copy f16[37,197]:[200,1]@2 -> bf16[37,197]",
                    "copy bf16[1,65] -> f16[19,65]:[67,1]@2",
                    "copy f32[] -> bf16[9,40]:[48,1]",
                    "copy f32[301]:[2] -> f32[301]:[3]",
                    "copy bool[5,1,48] -> bf16[5,3,48]",
                    "copy i64[7,33] -> f16[7,33]",
                    "copy f64[3] -> bf16[3]",
                    "copy u8[2,3,8,8]:[192,1,24,3] -> f32[2,3,8,8]",
                    "copy f16[1] -> f32[1]"};
const Lines kTransposes{"copy bf16[136,200]:[1,136] -> bf16[136,200]",
                        "copy f32[3,49,130]:[6370,1,49] -> bf16[3,49,130]",
                        "copy i64[17,65]:[1,17] -> i64[17,65]",
                        "copy bool[72,80]:[1,72] -> bool[72,80]",
                        "mul f32[2,3,8,5,16,16]:[6400,1280,0,256,16,1] f32[2,3,8,5,1,16]",
                        "mul f32[2,3,16,16,5,1] f32[2,3,1,16,5,16]:[3840,16,16,1,768,48]",
                        "add f32[2,68,3,132] bf16[2,68,3,132]:[26928,1,68,204]",
                        "mul bf16[24,80]:[1,24] f32[24,80]:[1,28] -> f32[24,80]",
                        "where bool[70,1] f16[70,96]:[1,70] f16[70,96]",
                        "masked_fill bf16[70,96]:[1,70] bool[96]"};
const Lines kArithmetic{"add f32[37,64] bf16[37,64]",
                        "add bf16[37,64] f32[37,64] -> #0 scaled=1",
                        "add f32[37,64]:[72,1] scaled=1",
                        "add f16[4,6,49] f16[6,1] scaled=1",
                        "sub bf16[37,64] f16[64] scaled=1",
                        "sub bf16[37,64]:[72,1]",
                        "mul bf16[2,4,9,64]:[2304,64,256,1] f32[1,1,9,64]",
                        "mul bf16[37,64] f32[]",
                        "mul f16[37,64] bool[37,1] -> #0",
                        "mul bf16[37,64] bf16[64] -> f32[37,64]",
                        "mul f16[37,64]:[0,1]",
                        "div f32[37,64] f32[37,1]",
                        "div bf16[37,64] bf16[37,64]:[128,2] -> #1",
                        "div f32[37,64]:[72,1]",
                        "div i8[37,64] f16[64]"};
const Lines kSelections{
    "where bool[1,33,40] bf16[3,33,40] bf16[]", "where bool[33,40] f32[] f16[33,40]",
    "masked_fill f16[3,33,40] bool[3,1,40] -> #0", "masked_fill f32[40] bool[33,1]"};
const Lines kRearrangements{
    "cat bf16[2,4,9,32] bf16[2,4,9,32] dim=3",
    "cat bf16[2,4,9,32]:[1152,32,128,1] bf16[2,4,9,32]:[2304,64,256,1] dim=3",
    "cat f32[5,1,24]:[0,24,1] bf16[5,19,24] dim=1",
    "cat i64[9,3] i64[9,3] i64[9,3] i64[9,3] i64[9,3] dim=1",
    "cat f16[2,8,3,3]:[72,1,24,8] f16[2,3,3,3]:[27,1,9,3] dim=1",
    "cat f16[40,24]:[1,40] f16[40,24]:[1,40] dim=1",
    "roll bf16[2,14,14,24] dim=1 shift=11 second_dim=2 second_shift=3",
    "roll f32[5,37]:[40,1] dim=1 shift=1"};

/// Enough elements that a rounding which differs from stock's once in a while shows.
Lines activations(std::initializer_list<const char*> dtypes) {
  Lines lines;
  for (const std::string dtype : dtypes) {
    const std::string x = " " + dtype + "[512,512]:[1024,1]";
    for (const char* name : {"neg", "relu", "gelu", "silu", "tanh", "sigmoid"}) {
      lines.push_back(name + x);
    }
    const std::string pair = x + x;
    for (const std::string name : {"threshold", "gelu", "silu", "tanh", "sigmoid"}) {
      lines.push_back((name + "_backward").append(pair));
    }
    lines.push_back("gelu" + x + " tanh=1");
    lines.push_back("gelu_backward" + pair + " tanh=1");
  }
  return lines;
}

/// Large enough for each block to take several turns, the last of them incomplete.
const Lines kTabulated{"gelu bf16[4099,3000]", "gelu bf16[24] tanh=1",
                       "gelu_backward bf16[4099,3000] bf16[4099,3000]",
                       "gelu_backward bf16[512,512] bf16[512,512] tanh=1"};

/// Sums of operands that are permuted, sliced, broadcast and misaligned at random.
Lines random_sums(int count, bool mixes_dtypes) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same cases on every run
  const auto pick = [&](auto... options) {
    return std::array{options...}.at(random() % sizeof...(options));
  };
  const auto tensor = [&](const c10::DimVector& sizes, bool may_broadcast) {
    TensorSpec spec{mixes_dtypes ? pick(at::kBFloat16, at::kHalf, at::kFloat) : at::kFloat, sizes,
                    sizes, pick(16, 16, 16, 4)};
    std::vector<int> order(sizes.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (pick(true, false)) {
      std::ranges::shuffle(order, random);
    }
    std::int64_t stride = pick(1, 1, 1, 2);
    for (const int dim : order) {
      spec.sizes[dim] = may_broadcast && pick(true, false, false) ? 1 : sizes[dim];
      spec.strides[dim] = stride;
      stride *= spec.sizes[dim] + pick(0, 0, 0, 1, 8);
    }
    return " " + spec.text();
  };
  Lines lines;
  while (std::ssize(lines) < count) {
    c10::DimVector sizes(pick(1, 2, 3, 4, 5));
    std::ranges::generate(sizes, [&] { return pick(1, 2, 3, 7, 17, 32, 72); });
    if (c10::multiply_integers(sizes) < 1 << 17) {
      std::string line = "add" + tensor(sizes, false);
      line += tensor(sizes, true);
      const int form = pick(0, 0, 1, 2);
      lines.push_back(line + (form == 0   ? ""
                              : form == 1 ? " -> #0"
                                          : " ->" + tensor(sizes, false)));
    }
  }
  return lines;
}

Case case_of(const std::string& line) {
  const std::size_t space = line.find(' ');
  return Case::parse(*Registry::built_in().find_op(line.substr(0, space)), c10::kCPU,
                     line.substr(space + 1));
}

constexpr int kMultiprocessors = 132;

Mapping mapping_of(const Case& c) { return dynamic_cast<const MappingOp&>(*c.op).mapping(c); }

/// A case with ordinary data on the CPU, and what stock makes of it.
struct Computed {
  explicit Computed(const std::string& line) : c(case_of(line)), data(c) {
    at::Generator random = at::detail::createCPUGenerator(1);
    c.op->generate(c, 0, data.operands(), random);
    tuner::Shadow fork = data.fork(true);
    const Outputs outputs = c.op->stock(fork.operands().call());
    stock = outputs.empty() ? fork.operands().destinations[0] : outputs[0];
  }

  Case c;
  tuner::Shadow data;
  at::Tensor stock;
};

/// The normal distribution function that gelu multiplies by, and its derivative.
std::pair<at::Tensor, at::Tensor> gelu_gate(const at::Tensor& x, bool by_tanh) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (!by_tanh) {
    return {(1 + (x / std::numbers::sqrt2).erf()) / 2, (x.square() / -2).exp() * (kScale / 2)};
  }
  constexpr double kCubic = 0.044715;
  const at::Tensor t = (kScale * (x + kCubic * x.pow(3))).tanh();
  return {(1 + t) / 2, (1 - t.square()) * (1 + 3 * kCubic * x.square()) * (kScale / 2)};
}

/// Written out for the ops whose arguments could be mixed up on their way to stock.
std::optional<at::Tensor> definition_of(const Op& op, const Operands& in) {
  const at::Tensor a = in.inputs[0].to(at::kDouble);
  const at::Tensor b = in.inputs.size() > 1
                           ? in.inputs[1].to(at::kDouble)
                           : a.new_full({}, in.scalars.empty() ? 0 : in.scalars[0]);
  const auto logistic = [](const at::Tensor& x) { return 1 / (1 + (-x).exp()); };
  const auto gate = [&](const at::Tensor& x) { return gelu_gate(x, in.attributes[0] != 0); };
  const std::map<std::string, std::function<at::Tensor()>> definitions{
      {"add", [&] { return a + b * in.scalars.back(); }},
      {"sub", [&] { return a - b * in.scalars.back(); }},
      {"mul", [&] { return a * b; }},
      {"div", [&] { return a / b; }},
      {"where", [&] { return b.where(a != 0, in.inputs[2]); }},
      {"masked_fill", [&] { return a.where(b == 0, in.scalars[0]); }},
      {"gelu", [&] { return a * gate(a).first; }},
      {"threshold_backward", [&] { return b.where(~(a <= 0), 0); }},
      {"gelu_backward", [&] { return a * (gate(b).first + b * gate(b).second); }},
      {"silu_backward", [&] { return a * logistic(b) * (1 + b * logistic(-b)); }},
      {"tanh_backward", [&] { return a * (1 - b * b); }},
      {"sigmoid_backward", [&] { return a * b * (1 - b); }}};
  const auto found = definitions.find(op.name());
  return found == definitions.end() ? std::nullopt : std::optional(found->second());
}

TEST(PointwiseOps, ReferencesAgreeWithStock) {
  for (const Lines& lines :
       {kTransposes, kArithmetic, kSelections, kRearrangements, activations({"f32"})}) {
    for (const std::string& line : lines) {
      Computed example(line);
      ASSERT_TRUE(example.c.op->accepts(example.c)) << line;
      Operands wide = example.data.operands();
      for (at::Tensor& input : wide.inputs) {
        input = input.is_floating_point() ? input.to(at::kDouble) : input;
      }
      const at::Tensor truth = example.c.op->reference(example.c, wide)[0].value.to(at::kDouble);
      const double tolerance = line.find("f16") == std::string::npos ? 1e-4 : 2e-2;
      EXPECT_TRUE(example.stock.to(at::kDouble).allclose(truth, tolerance, tolerance)) << line;
      if (const auto definition = definition_of(*example.c.op, wide)) {
        EXPECT_TRUE(truth.allclose(*definition, 1e-9, 1e-9)) << line;
      }
    }
  }
}

// With one dtype, because on the CPU stock casts into temporaries, whose strides then count.
TEST(PointwiseOps, ResultsHaveStocksStrides) {
  for (const Lines& lines :
       {random_sums(300, false), kSelections, kRearrangements, activations({"f32"})}) {
    for (const std::string& line : lines) {
      const Computed example(line);
      EXPECT_EQ(mapping_of(example.c).result.text(), TensorSpec::of(example.stock).text()) << line;
    }
  }
}

TEST(PointwiseOps, LoopsOfCopiesMoveEachElementWhereStockDoes) {
  for (const Lines& lines : {kCopies, kRearrangements}) {
    for (const std::string& line : lines) {
      Computed example(line);
      const Mapping mapping = mapping_of(example.c);
      const at::Tensor result = tuner::Fenced(mapping.result, c10::kCPU).tensor;
      for (const Loop& loop : mapping.loops) {
        const auto view = [&](const at::Tensor& tensor, const Loop::Operand& operand) {
          return tensor.as_strided(
              loop.extents, operand.strides,
              tensor.storage_offset() + (operand.offset_bytes / operand.element_size()));
        };
        const Loop::Operand& source = loop.operands[1];
        view(result, loop.operands[0])
            .copy_(view(example.data.operands().inputs[source.input], source));
      }
      EXPECT_TRUE(result.equal(example.stock)) << line;
    }
  }
}

TEST(PointwiseOps, RefuseWhatStockRejectsOrComputesOtherwise) {
  for (const char* line : {"copy f32[4,3] -> f32[3]",
                           "copy f32[4] -> i32[4]",
                           "copy f32[4] -> #0",
                           "add f32[4] f32[3]",
                           "add f32[4] f32[2,4] -> #0",
                           "add i32[4] f32[4] -> #0",
                           "add f64[4] f32[4]",
                           "div i32[4] i32[4]",
                           "mul i64[4]",
                           "sub f32[4] bool[4]",
                           "where u8[4] f32[4] f32[4]",
                           "masked_fill f32[4] u8[4]",
                           "masked_fill f32[4] bool[2,4] -> #0",
                           "tanh i32[4]",
                           "silu_backward f32[4] bf16[4]",
                           "cat f32[2,3] f32[3,3] dim=1",
                           "cat f32[2,3] f32[3]",
                           "cat f32[2,3] f32[2,3] dim=2",
                           "cat f32[2] i64[2]",
                           "roll f32[4]",
                           "roll f32[4] shift=4",
                           "roll f32[4] shift=1 second_shift=1"}) {
    const Case c = case_of(line);
    EXPECT_FALSE(c.op->accepts(c)) << line;
  }
}

TEST(PointwiseSources, CompileWithoutAGpu) {
  const Lines huge{"copy bf16[65536,65537]:[1,65536] -> f32[65536,65537]",
                   "mul bf16[65536,65537] f32[65537]"};
  for (const Lines& lines : {kCopies, kTransposes, kArithmetic, kSelections, kRearrangements,
                             activations({"bf16"}), kTabulated, huge}) {
    for (const std::string& line : lines) {
      const Mapping mapping = mapping_of(case_of(line));
      const auto launches = kernels::pointwise_launches(
          mapping, kernels::pointwise_configurations(mapping).front(), kMultiprocessors);
      EXPECT_FALSE(kernels::compile(launches.at(0).source, 80).empty()) << line;
    }
  }
}

TEST(PointwiseSources, DoNotDependOnSizes) {
  const auto prelude = [](const char* line) {
    return kernels::pointwise_launches(mapping_of(case_of(line)), {{"threads", 256}},
                                       kMultiprocessors)
        .at(0)
        .source.prelude;
  };
  EXPECT_EQ(prelude("mul bf16[4,300,64] f32[300,64]"), prelude("mul bf16[2,77,128] f32[77,128]"));
}

TEST(PointwiseSources, RefuseConfigurationsOutOfRange) {
  const Mapping mapping = mapping_of(case_of(kCopies.front()));
  for (const char* text : {"unroll=2", "threads=96", "threads=256 unroll=0",
                           "threads=256 columns=4096", "threads=-256", "threads=512 tables=2"}) {
    EXPECT_TRUE(
        kernels::pointwise_launches(mapping, Configuration::parse(text), kMultiprocessors).empty())
        << text;
  }
}

class PointwiseKernels : public OnEachDevice {
 protected:
  static void expect_served(const Lines& lines, std::size_t configurations = 1) {
    in_trial([&](auto& context) {
      for (const std::string& line : lines) {
        const Case c = case_of(line);
        EXPECT_GT(expect_conformance(*c.op, c.text(), context, configurations), 0) << line;
      }
    });
  }
};

TEST_P(PointwiseKernels, Copies) { expect_served(kCopies); }
TEST_P(PointwiseKernels, Transposes) { expect_served(kTransposes); }
TEST_P(PointwiseKernels, Arithmetic) { expect_served(kArithmetic); }
TEST_P(PointwiseKernels, Selections) { expect_served(kSelections); }
TEST_P(PointwiseKernels, Rearrangements) { expect_served(kRearrangements); }
TEST_P(PointwiseKernels, Activations) { expect_served(activations({"f32", "bf16", "f16"})); }
TEST_P(PointwiseKernels, Tables) { expect_served(kTabulated, 4); }
TEST_P(PointwiseKernels, RandomCases) { expect_served(random_sums(30, true)); }

TEST_P(PointwiseKernels, EveryConfiguration) {
  expect_served({"add bf16[301,197] f32[197]", kTransposes.front()}, 6);
}

TEST_P(PointwiseKernels, OffsetsPast32Bits) {
  expect_served({"copy u8[16385,131073]:[131075,1] -> u8[16385,131073]",
                 "copy u8[32776,65544]:[1,32776] -> u8[32776,65544]"});
}

INSTANTIATE_TEST_SUITE_P(On, PointwiseKernels, testing::Values(c10::kCUDA), device_name);

}  // namespace
}  // namespace simmer::test
