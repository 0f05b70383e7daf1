#include "references/core/case.h"

#include <ATen/ops/_efficientzerotensor.h>
#include <ATen/ops/_neg_view.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <optional>
#include <set>

#include "references/core/case_hash.h"
#include "references/core/case_key.h"
#include "references/core/op.h"
#include "references/support/product.h"

namespace simmer {
namespace {

using Key = std::optional<std::vector<std::int64_t>>;

Operands product(std::vector<at::Tensor> inputs, std::vector<at::Tensor> destinations = {}) {
  Operands operands;
  operands.inputs = std::move(inputs);
  operands.destinations = std::move(destinations);
  operands.attributes.resize(op_named("mm").attribute_names().size());
  return operands;
}

Key key_of(Operands operands) {
  CaseKey key;
  return key.build(op_named("addmm"), operands.call(), 0)
             ? Key(std::in_place, key.words().begin(), key.words().end())
             : std::nullopt;
}

at::Tensor square() { return at::zeros({8, 8}); }

TEST(CaseKey, IgnoresTheDataAndTheAddress) {
  const Key key = key_of(product({square(), square()}));
  EXPECT_TRUE(key.has_value());
  EXPECT_EQ(key, key_of(product({square().add(1), square()})));
}

TEST(CaseKey, TellsApartStridesDtypesAlignmentsAndAliasing) {
  const Key plain = key_of(product({square(), square()}));
  for (const at::Tensor& other :
       {square().t(), square().to(at::kHalf), at::zeros({8, 16}).narrow(1, 0, 8),
        at::zeros({65}).narrow(0, 1, 64).view({8, 8})}) {
    const Key key = key_of(product({other, square()}));
    EXPECT_TRUE(key.has_value());
    EXPECT_NE(key, plain) << TensorSpec::of(other).text();
  }
  const at::Tensor sum = square();
  EXPECT_NE(key_of(product({square(), square(), sum}, {sum})),
            key_of(product({square(), square(), sum}, {square()})));
}

TEST(CaseHash, TellsApartWhatTheKeyDoes) {
  const at::Tensor sum = square();
  std::set<std::uint64_t> hashes;
  for (Operands operands :
       {product({sum, square()}), product({square(), square()}), product({sum.t(), square()}),
        product({square(), sum.t()}), product({sum.to(at::kInt), square()}),
        product({at::zeros({65}).narrow(0, 1, 64).view({8, 8}), square()}),
        product({sum, square()}, {sum}), product({sum, square()}, {square()}),
        product({sum, at::Tensor()}), product({sum, square().to_sparse()})}) {
    hashes.insert(CaseHash(op_named("addmm"), operands.call(), 0).value());
  }
  EXPECT_EQ(hashes.size(), 9);  // the first two are one case
}

TEST(CaseKey, LeavesOddOperandsToStock) {
  for (const at::Tensor& odd : {at::_neg_view(square()), at::_efficientzerotensor({8, 8}),
                                square().to_sparse(), at::zeros({0, 8}), square().to(at::kMeta)}) {
    EXPECT_EQ(key_of(product({square(), odd})), std::nullopt) << odd.key_set();
    EXPECT_EQ(key_of(product({square(), square()}, {odd})), std::nullopt) << odd.key_set();
  }
}

TEST(CaseKey, LeavesPartlyOverlappingDestinationsToStock) {
  const at::Tensor buffer = at::zeros({16, 8});
  EXPECT_EQ(key_of(product({buffer.narrow(0, 0, 8), square()}, {buffer.narrow(0, 4, 8)})),
            std::nullopt);
  EXPECT_NE(key_of(product({buffer.narrow(0, 0, 8), square()}, {buffer.narrow(0, 8, 8)})),
            std::nullopt);
}

TEST(Case, TextNamesEverythingAndParsesBack) {
  const at::Tensor sum = at::zeros({4, 8});
  Operands operands =
      product({at::zeros({4, 16}).narrow(1, 1, 6), at::zeros({8, 6}).t(), sum}, {sum});
  operands.attributes[Product::kBeta] = 1;
  const Case c = Case::of(op_named("addmm"), operands.call());
  EXPECT_EQ(c.text(), "f32[4,6]:[16,1]@4 f32[6,8]:[1,6] f32[4,8] -> #2 beta=1");
  EXPECT_EQ(Case::parse(op_named("addmm"), c10::kCPU, c.text()), c);
}

TEST(Case, RefusesMalformedText) {
  for (const char* text : {"f33[2,2]", "f32[2,-2]", "f32[2,2]:[1]", "f32[2,2]@3", "f32[2,2]@2",
                           "f32[2,2", "f32[2,2] -> #1", "f32[2,2] colour=1", "f32[2,2] beta=x",
                           "f32[4000000000,4000000000,4000000000]", "f32[2,2]:[1,-1]"}) {
    EXPECT_THROW(Case::parse(op_named("mm"), c10::kCPU, text), std::invalid_argument) << text;
  }
}

TEST(Matmul, LeavesInvalidCallsToStock) {
  for (const char* text :
       {"f32[2,3] f32[4,5] f32[5]", "f32[2,3] f16[3,5] f32[5]", "f32[2,3] f32[3,5] f32[4]",
        "f32[3] f32[3,5] f32[5]", "f32[2,3] f32[3,5] f32[1,2,5]", "i64[2,3] i64[3,5] i64[5]",
        "f32[2,3] f32[3,5] f32[5] -> f32[5,2]", "f32[2,2] f32[2,2] f32[2] -> #0",
        "f32[2,3] f32[3,5] none", "f32[2,3]"}) {
    EXPECT_FALSE(op_named("addmm").accepts(Case::parse(op_named("addmm"), c10::kCPU, text)))
        << text;
  }
  EXPECT_TRUE(op_named("addmm").accepts(
      Case::parse(op_named("addmm"), c10::kCPU, "f32[2,3] f32[3,5] f32[5]")));
}

TEST(Matmul, AClassSharesLayoutAndAlignmentButNotSize) {
  const auto class_of = [](const char* text) {
    return op_named("mm").class_of(Case::parse(op_named("mm"), c10::kCPU, text));
  };
  const std::string odd = class_of("bf16[64,32] bf16[32,101]");
  EXPECT_EQ(odd, class_of("bf16[256,64] bf16[64,1003]"));
  for (const char* other :
       {"bf16[64,32] bf16[32,102]", "bf16[64,32]@2 bf16[32,101]", "bf16[64,32]:[1,64] bf16[32,101]",
        "f16[64,32] f16[32,101]", "bf16[64,32] bf16[32,101] carveout=8",
        "bf16[67108872,32] bf16[32,101]"}) {
    EXPECT_NE(odd, class_of(other)) << other;
  }
}

}  // namespace
}  // namespace simmer
