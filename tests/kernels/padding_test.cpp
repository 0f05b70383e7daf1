#include "kernels/matmul/cuda/padding.h"

#include <gtest/gtest.h>

#include "kernels/matmul/cuda/lt_product.h"
#include "kernels/matmul/cuda/repitch.h"
#include "references/support/product.h"

namespace simmer::kernels {
namespace {

Padding padding_of(const Op& op, const char* text, bool extend) {
  return {Product(Case::parse(op, c10::kCPU, text)), extend};
}

TEST(Padding, AnAlignedProductNeedsNone) {
  EXPECT_FALSE(
      padding_of(op_named("addmm"), "bf16[63,64] bf16[64,128] bf16[128] beta=1", true).is_needed());
}

TEST(Padding, CopiesOnlyWhatIsMisaligned) {
  const Padding padding =
      padding_of(op_named("mm"), "bf16[512,768] bf16[768,50257]:[1,768]", false);
  EXPECT_FALSE(padding.a.has_value());
  EXPECT_FALSE(padding.b.has_value());
  EXPECT_EQ(padding.padded.n(), 50257);
  EXPECT_EQ(padding.padded.out.row_stride, 50304);
  EXPECT_EQ(padding.scratch_bytes, 512 * 50304 * 2);
}

TEST(Padding, AnExtendedKIsZeroFilledInBothOperands) {
  const Padding padding = padding_of(op_named("mm"), "bf16[512,1001] bf16[1001,768]", true);
  EXPECT_TRUE(padding.a.has_value());
  EXPECT_TRUE(padding.b.has_value());
  EXPECT_FALSE(padding.out.has_value());
  EXPECT_EQ(padding.padded.a.columns, 1008);
  EXPECT_EQ(padding.padded.b.rows, 1008);
}

TEST(Padding, ABiasStaysOneRow) {
  const Padding padding =
      padding_of(op_named("addmm"), "f16[512,64] f16[64,67] f16[67]@2 beta=1", true);
  EXPECT_TRUE(padding.padded.has_row_bias());
  EXPECT_TRUE(LtProduct::can_take(padding.padded));
  EXPECT_EQ(padding.addend.value_or(Padding::Stage{}).padded.rows, 1);
}

TEST(Repitch, CompilesFromAmpereOn) {
  for (const int capability : {80, 90, 120}) {
    for (const at::ScalarType dtype : {at::kBFloat16, at::kFloat}) {
      EXPECT_TRUE(compile(Repitch::source(dtype), capability).starts_with("\177ELF"));
    }
  }
}

}  // namespace
}  // namespace simmer::kernels
