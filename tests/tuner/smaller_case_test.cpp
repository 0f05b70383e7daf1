#include <gtest/gtest.h>

#include "references/support/product.h"
#include "tuner/trial/search.h"

namespace simmer::tuner {
namespace {

std::string smaller(const Op& op, const char* text) {
  const auto c = smaller_case(Case::parse(op, c10::kCPU, text));
  return c ? c->text() : "none";
}

TEST(SmallerCase, KeepsLayoutsAndRaggedEdges) {
  EXPECT_EQ(smaller(op_named("mm"), "bf16[16384,768] bf16[768,50257]:[1,768]"),
            "bf16[16384,768] bf16[768,12625]:[1,768]");
  EXPECT_EQ(smaller(op_named("mm"), "bf16[50257,512]:[1,50257] bf16[512,768]"),
            "bf16[12625,512]:[1,12625] bf16[512,768]");
  EXPECT_EQ(smaller(op_named("addmm"), "f16[8,8] f16[8,4099] f16[8,4099]:[4104,1] -> #2 beta=1"),
            "f16[8,8] f16[8,1027] f16[8,1027]:[1032,1] -> #2 beta=1");
}

TEST(SmallerCase, NeverLeavesTheClass) {
  EXPECT_EQ(smaller(op_named("mm"), "bf16[16385,8] bf16[8,131073]"),
            "none");  // past 32-bit offsets
  EXPECT_EQ(smaller(op_named("mm"), "bf16[64,65536] bf16[65536,64]"), "none");
}

}  // namespace
}  // namespace simmer::tuner
