#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include "references/chain/program_case.h"
#include "references/core/op.h"
#include "support/row_sums.h"

namespace simmer::chain {
namespace {

Case chain_case(const std::string& text) { return Case::parse(op_named("chain"), c10::kCPU, text); }

std::optional<Access> access_of(const char* result, const char* operand) {
  const TensorSpec written = TensorSpec::parse(result);
  const TensorSpec read = TensorSpec::parse(operand);
  const auto order = Order::of(written.sizes, written.strides);
  return order ? order->access(read.sizes, read.strides) : std::nullopt;
}

TEST(ChainAccess, CountsThroughTheResultsMemory) {
  EXPECT_EQ(access_of("f32[4,6,8]", "f32[4,6,8]"), Access::dense(192));
  EXPECT_EQ(access_of("f32[2,8,3,3]:[72,1,24,8]", "f32[2,8,3,3]:[72,1,24,8]"), Access::dense(144));
  EXPECT_EQ(access_of("f32[4,6,8]", "f32[]"), (Access{1, {192}, {0}}));
  EXPECT_EQ(access_of("f32[4,6,8]", "f32[8]"), (Access{2, {8, 24}, {1, 0}}));
  EXPECT_EQ(access_of("f32[4,6,8]", "f32[4,6,1]"), (Access{2, {8, 24}, {0, 1}}));
  EXPECT_EQ(access_of("f32[4,6,8]", "f32[4,6,8]:[8,32,1]"), (Access{3, {8, 6, 4}, {1, 32, 8}}));
}

TEST(ChainAccess, IsOnlyForWhatCanBeReadInPacks) {
  EXPECT_FALSE(access_of("f32[8,8]", "f32[8,8]:[1,8]"));
  EXPECT_FALSE(access_of("f32[8,12]", "f32[12]"));
  EXPECT_FALSE(access_of("f32[8,8]", "f32[8,8]:[12,1]"));
  EXPECT_FALSE(access_of("f32[64]", "f32[64]:[2]"));
  EXPECT_FALSE(access_of("f32[8,8]", "f32[4,8]"));
  EXPECT_FALSE(access_of("f32[8,8]:[4,1]", "f32[8,8]"));
  EXPECT_FALSE(access_of("f32[65536,32768]", "f32[32768]"));
  EXPECT_TRUE(access_of("f32[65536,32768]", "f32[65536,32768]"));
}

TEST(ChainAccess, AWindowKeepsItsRowsApart) {
  const auto window = [](const char* part, std::int64_t begin) {
    const TensorSpec spec = TensorSpec::parse(part);
    return Order::of({4, 6, 32}, {192, 32, 1})
        .value_or(Order())
        .window(spec.sizes, spec.strides, begin);
  };
  EXPECT_EQ(window("f32[4,6,8]:[192,32,1]", 16), (Access{2, {32, 24}, {1, 32}, 16, 24}));
  EXPECT_EQ(window("f32[4,6,8]", 0).value_or(Access()).span(), 192);
  EXPECT_FALSE(window("f32[4,6,8]", 4));
  EXPECT_FALSE(window("f32[4,6,12]:[96,16,1]", 0));
}

TEST(ChainProgram, ARepresentativeCaseHasTheSameProgram) {
  for (const char* text :
       {"bf16[8,16] f32[] f32[8,16]:[0,1] ops=t0=mul(x0,x1);r1=add(t0,x2,#)",
        "f32[2,3,4,8]:[512,128,16,1] bf16[2,3,4,8]:[31,9,2,0] ops=t0=lt(x0,x1);r1=where(t0,x0,x0)",
        "f32[4,4,8]:[8,32,1] f32[4,4,8]:[0,0,0] -> #0 f16[4,4,8] ops=x0=sub(x0,x1,#);y1=copy(x0)",
        "f32[8192] f32[] -> #0 ops=x0=foreach_mul_by_tensor(x0,x1);r0=foreach_div(x0,#)",
        "f32[4,4,96] f32[4,4,96]:[4,1,0] ops=t0:3=row_sum(x0);t1:3=mul(t0,x1);r2/2=mul(x0,t1)",
        "bf16[2,3,32]:[32,64,1] bf16[2,3,32] ops=r0=cat(x0,x1);r1=neg(r0)"}) {
    if (!test::exists_on_this_torch(text)) {
      EXPECT_FALSE(op_named("chain").accepts(chain_case(text))) << text;
      continue;
    }
    const Program program = program_in(chain_case(text));
    const Case representative = representative_of(program, c10::kCPU, 1 << 14);
    ASSERT_TRUE(op_named("chain").accepts(representative)) << representative.text();
    EXPECT_EQ(program_in(chain_case(representative.text())), program) << text;
  }
}

TEST(ChainProgram, DamagedTextsAreRefused) {
  for (const char* text :
       {"f32[8]",
        "f32[8] ops=r0=nothing(x0)",
        "f32[8] ops=r0=neg(x1)",
        "f32[8] ops=r0=neg(t0)",
        "f32[8] ops=r0=neg(#)",
        "f32[8] ops=r0=neg(x0,x0)",
        "f32[8] ops=t0=neg(x0)",
        "f32[8] ops=r1=neg(x0)",
        "f32[8] ops=x0=neg(x0)",
        "f32[8] ops=;",
        "f32[8] ops=r0=neg(x-1)",
        "f32[8] f32[8] ops=r0=neg(x0)",
        "f32[8] f32[16] ops=r0=mul(x0,x1)",
        "f32[] ops=r0=neg(x0)",
        "f64[8] ops=r0=neg(x0)",
        "f32[8]@4 ops=r0=neg(x0)",
        "f32[16,32] ops=r0=row_sum(x0)",
        "f32[8,32] ops=r0:2=row_sum(x0)",
        "f32[16,8192] ops=r0:2=row_sum(x0)",
        "f32[16,32] ops=r0:3=row_sum(x0)",
        "f32[16,32] ops=r0:2=neg(x0)",
        "f32[16,32] ops=t0:2=row_sum(x0);r1:2=mul(t0,x0)",
        "f32[16,32] ops=r0=cat(x0,x0)",
        "f32[16,16] ops=r0=slice_backward(x0)",
        "f32[64] ops=r0=slice_backward(x0)",
        "f32[64] ops=r0,r1=dropout(x0,#)",
        "f32[64] ops=r0=anchor(x0)",
        "f32[64] ops=r0=neg(x0) anchor=layer_norm",
        "f32[64] f32[8,8] none none ops=r0=layer_norm(x0) anchor=layer_norm/no/-/dims=1/0/0:f32",
        "f32[8] bf16[8] ops=r0=lerp(x0,x1,#)",
        "f32[8] -> f32[8] ops=y0=neg(x0)",
        "f32[8] -> #0 ops=x0=to_f16(x0)",
        "f32[8] ops=r0=foreach_neg(x0)",
        "none ops=r0=neg(x0)",
        "f32[8192] ops=t0=foreach_neg(x0);r1=neg(t0)",
        "f32[8]:[0] -> #0 ops=x0=neg(x0)"}) {
    EXPECT_FALSE(op_named("chain").accepts(chain_case(text))) << text;
  }
}

TEST(ChainProgram, StockIsItsOpsOneByOne) {
  const Case c = chain_case(
      "f32[8,16] bf16[8,16] -> #1 ops=t0=pow_3(x0,#);r1=threshold_backward(x0,t0,#);"
      "x1=add(x1,r1,#);r2=to_f16(x1)");
  ASSERT_TRUE(c.op->accepts(c));
  const at::Tensor x = at::randn({8, 16});
  const at::Tensor y = at::randn({8, 16}, at::kBFloat16);
  Operands operands;
  operands.inputs = {x, y.clone()};
  operands.destinations = {operands.inputs[1]};
  operands.attributes = c.attributes;
  operands.scalars = {3, 0, -2, 0};
  const Outputs results = c.op->stock(operands.call());
  const at::Tensor gated = x.pow(3).mul(x.gt(0));
  ASSERT_EQ(results.size(), 2);
  EXPECT_TRUE(results[0].equal(gated));
  EXPECT_TRUE(operands.inputs[1].equal(y.add_(gated, -2)));
  EXPECT_TRUE(results[1].equal(y.to(at::kHalf)));
}

}  // namespace
}  // namespace simmer::chain
