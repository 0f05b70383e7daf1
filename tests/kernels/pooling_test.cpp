#include "references/ops/pooling.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/native/Pool.h>
#include <fmt/format.h>

#include "helpers.h"
#include "tuner/validation/shadow.h"

namespace simmer::test {
namespace {

struct Layout {
  at::ScalarType dtype;
  c10::DimVector sizes;
  bool is_channels_last = false;
};

using PoolingAttributes = std::array<std::int64_t, Pooling::kCountsPad + 1>;

Case case_of(const Op& op, const Layout& layout, const PoolingAttributes& attributes) {
  const auto spec = [&](at::ScalarType dtype, const c10::DimVector& sizes) {
    TensorSpec dense = TensorSpec::contiguous(dtype, sizes);
    if (layout.is_channels_last) {
      dense.strides = {dense.strides[0], 1, sizes[3] * sizes[1], sizes[1]};
    }
    return dense;
  };
  c10::DimVector windows = layout.sizes;
  for (const int side : {0, 1}) {
    windows[2 + side] = at::native::pooling_output_shape<std::int64_t>(
        layout.sizes[2 + side], attributes[Pooling::kSize + side], attributes[Pooling::kPad + side],
        attributes[Pooling::kStride + side], 1, attributes[Pooling::kCeil] != 0);
  }
  Case c{.op = &op,
         .inputs = {spec(layout.dtype, windows), spec(layout.dtype, layout.sizes)},
         .attributes = {attributes.begin(), attributes.end()}};
  if (&op == &op_named("max_pool2d_backward")) {
    c.inputs.push_back(spec(at::kLong, windows));
  }
  return c;
}

bool is_left_to_stock(const Case& c) {
  const Pooling pooling(c);
  return !pooling.is_max && pooling.is_channels_last &&
         c.attributes[Pooling::kPad] + c.attributes[Pooling::kPad + 1] > 0;
}

std::vector<Case> usual_cases() {
  std::vector<Case> cases;
  for (const Op* op : ops_of_family("pooling")) {
    for (const bool last : {false, true}) {
      cases.push_back(
          case_of(*op, {at::kBFloat16, {3, 16, 24, 24}, last}, {3, 3, 2, 2, 1, 1, 0, 1}));
      cases.push_back(case_of(*op, {at::kFloat, {3, 12, 9, 12}, last}, {2, 2, 2, 2, 0, 0, 1, 0}));
    }
  }
  std::erase_if(cases, is_left_to_stock);
  return cases;
}

std::vector<Case> random_cases(int count) {
  Picker pick;
  std::vector<Case> cases;
  while (std::ssize(cases) < count) {
    PoolingAttributes attributes{};
    for (const int side : {0, 1}) {
      const int size = pick(1, 2, 3, 3, 5);
      attributes[Pooling::kSize + side] = size;
      attributes[Pooling::kStride + side] = std::max(pick(1, 2, 3, 4), (size + 2) / 3);
      attributes[Pooling::kPad + side] = pick(0, size / 2);
    }
    attributes[Pooling::kCeil] = pick(0, 1);
    attributes[Pooling::kCountsPad] = pick(0, 1);
    const Layout layout{pick(at::kBFloat16, at::kHalf, at::kFloat),
                        {pick(1, 5), pick(3, 8, 20), pick(5, 14, 33), pick(5, 14, 28, 32)},
                        pick(false, true)};
    cases.push_back(
        case_of(op_named(cases.size() % 2 == 0 ? "max_pool2d_backward" : "avg_pool2d_backward"),
                layout, attributes));
    std::erase_if(cases, is_left_to_stock);
  }
  return cases;
}

/// The forward passes of those that are of max pooling.
std::vector<Case> forward_cases(const std::vector<Case>& gradients) {
  std::vector<Case> cases;
  for (const Case& c : gradients) {
    if (Pooling(c).is_max) {
      cases.push_back({.op = &op_named("max_pool2d"),
                       .inputs = {c.inputs[Pooling::kX]},
                       .attributes = c.attributes});
    }
  }
  return cases;
}

TEST(PoolingOps, MaximaHaveStocksStrides) {
  for (const Case& c : forward_cases(random_cases(40))) {
    ASSERT_TRUE(c.op->accepts(c)) << c.text();
    tuner::Shadow data(c);
    const Outputs stock = c.op->stock(data.operands().call());
    EXPECT_EQ(MaxPooling(c).values.text(), TensorSpec::of(stock[0]).text());
    EXPECT_EQ(MaxPooling(c).indices.text(), TensorSpec::of(stock[1]).text());
  }
  expect_refused(op_named("max_pool2d"),
                 {"f32[2,3,8,8] height=2 width=2 stride_down=2",
                  "f32[2,3,8,8] height=2 width=2 stride_down=2 stride_across=2 pad_down=2",
                  "f32[2,3,8,8]:[384,128,16,2] height=2 width=2 stride_down=2 stride_across=2"});
}

TEST(PoolingOps, ReferencesAndStridesAgreeWithStock) {
  at::Generator random = at::detail::createCPUGenerator(1);
  for (const Case& c : random_cases(100)) {
    ASSERT_TRUE(c.op->accepts(c)) << c.text();
    tuner::Shadow data(c);
    c.op->generate(c, 0, data.operands(), random);
    EXPECT_EQ(Pooling(c).result.text(),
              TensorSpec::of(c.op->stock(data.operands().call())[0]).text());
    Operands wide = data.operands();
    for (at::Tensor& input : wide.inputs) {
      input = input.is_floating_point() ? input.to(at::kDouble) : input;
    }
    EXPECT_TRUE(c.op->stock(wide.call())[0].allclose(c.op->reference(c, wide)[0].value))
        << c.text();
  }
}

TEST(PoolingOps, RefuseWhatStockRejectsOrWouldCopy) {
  const Op& op = op_named("max_pool2d_backward");
  const auto accepts = [&](const std::string& text) {
    return op.accepts(Case::parse(op, c10::kCPU, text + " height=2 width=2 stride_across=2"));
  };
  EXPECT_TRUE(accepts("f32[2,3,4,4] f32[2,3,8,8] i64[2,3,4,4] stride_down=2"));
  for (const char* text : {"f32[2,3,4,4] f32[2,3,8,8] i64[2,3,4,4]",
                           "f32[2,3,4,3] f32[2,3,8,8] i64[2,3,4,4] stride_down=2",
                           "f32[2,3,4,4] f32[2,3,8,8] i64[2,3,4,3] stride_down=2",
                           "f32[1,3,4,4] f32[2,3,8,8] i64[2,3,4,4] stride_down=2",
                           "f32[2,3,4,4] f32[2,3,8,8] i32[2,3,4,4] stride_down=2",
                           "f16[2,3,4,4] f32[2,3,8,8] i64[2,3,4,4] stride_down=2",
                           "f32[2,3,4,4]:[0,0,0,0] f32[2,3,8,8] i64[2,3,4,4] stride_down=2"}) {
    EXPECT_FALSE(accepts(text)) << text;
  }
}

#ifndef SIMMER_CPU_ONLY
TEST(PoolingSources, CompileWithoutAGpu) {
  for (const Case& c : usual_cases()) {
    expect_compiled("gather", c, 80, fmt::format("width={}", Pooling(c).widest));
  }
}
#endif

using PoolingKernels = KernelTest;

TEST_P(PoolingKernels, UsualWindows) { expect_served(usual_cases(), 3); }
TEST_P(PoolingKernels, RandomCases) { expect_served(random_cases(30), 1); }

TEST_P(PoolingKernels, Maxima) {
  std::vector<Case> cases = forward_cases(usual_cases());
  expect_served(cases, 3);
  for (Case& c : cases) {
    c.inputs[0].alignment = 4;
  }
  expect_served(cases, 1);
  expect_served(forward_cases(random_cases(30)), 1);
}

TEST_P(PoolingKernels, MisalignedOperands) {
  std::vector<Case> cases = usual_cases();
  for (Case& c : cases) {
    c.inputs.back().alignment = c.inputs.front().alignment = 8;
  }
  expect_served(cases, 1);
}

INSTANTIATE_TEST_SUITE_P(On, PoolingKernels, testing::Values(c10::kCUDA), device_name);

}  // namespace
}  // namespace simmer::test
