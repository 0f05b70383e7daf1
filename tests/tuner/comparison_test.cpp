#include "tuner/validation/comparison.h"

#include <ATen/ops/tensor.h>
#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "references/support/product.h"
#include "support/devices.h"
#include "tuner/validation/validator.h"

namespace simmer::test {
namespace {

using at::Tensor;
using testing::HasSubstr;
using tuner::Standard;

/// Stock has a NaN that is not in the truth, as oneDNN has with AMX and a ragged K.
class StrayNan : public OnEachDevice {
 protected:
  /// On the probe whose first column is NaN and whose last row is infinite. Stock also has NaN in
  /// its last two rows, and the candidate is right but for `fault`.
  static std::string verdict(const std::function<void(const Tensor&)>& fault,
                             Standard standard = Standard::kErrorRule,
                             const char* text = "bf16[300,33] bf16[33,300]") {
    const Case c = Case::parse(op_named("mm"), device(), text);
    std::string result;
    in_trial([&](auto& context) {
      const tuner::Shadow data = tuner::Validator(c, context, 1).generate(2);
      const auto& inputs = data.operands().inputs;
      const Tensor right =
          inputs[0].to(at::kDouble).mm(inputs[1].to(at::kDouble)).to(at::kBFloat16);
      const Tensor stock = right.clone();
      stock.slice(0, -2).fill_(std::nan(""));
      fault(right);
      std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same on every run
      tuner::Comparison comparison(c, standard, context, random);
      comparison.add(data.operands(), {stock}, {right});
      result = comparison.breach().value_or(tuner::Breach{"passed"}).inequality;
    });
    return result;
  }

  static void none(const Tensor& /*result*/) {}
};

TEST_P(StrayNan, ARightCandidateNeedNotHaveIt) { EXPECT_EQ(verdict(none), "passed"); }

TEST_P(StrayNan, ItHidesNoWrongNumber) {
  EXPECT_THAT(verdict([](const Tensor& out) { out[-2][150].add_(0.5); }), HasSubstr("error"));
}

TEST_P(StrayNan, ItHidesNoLostNanOrInfinity) {
  EXPECT_THAT(verdict([](const Tensor& out) { out[150][0].zero_(); }),
              testing::ContainsRegex("a finite value where stock has -?nan"));
  EXPECT_THAT(verdict([](const Tensor& out) { out[-1][150].zero_(); }),
              testing::ContainsRegex("a finite value where stock has -?inf"));
}

TEST_P(StrayNan, AnExactCandidateMustHaveIt) {
  EXPECT_THAT(verdict(none, Standard::kStocksBits), HasSubstr("differs from stock's bits"));
}

TEST_P(StrayNan, StockStandsWhereTheWholeTruthIsTooDear) {
  EXPECT_THAT(verdict(none, Standard::kErrorRule, "bf16[2100,1] bf16[1,2100]"),
              testing::ContainsRegex("where stock has -?nan"));
}

INSTANTIATE_TEST_SUITE_P(On, StrayNan, each_device(), device_name);

using ManyResults = OnEachDevice;

TEST_P(ManyResults, EachMustHaveStocksBits) {
  const Case c = Case::parse(op_named("mm"), device(), "f32[1,1] f32[1,1]");
  const auto verdict = [&](double stocks_last, double candidates_last) {
    const auto results = [](double last) {
      return at::tensor({1.0, 2.0, last}).to(device()).unbind();
    };
    std::string result;
    in_trial([&](auto& context) {
      std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same on every run
      tuner::Comparison comparison(c, Standard::kStocksBits, context, random);
      comparison.add({}, results(stocks_last), results(candidates_last));
      result = comparison.breach().value_or(tuner::Breach{"passed"}).inequality;
    });
    return result;
  };
  EXPECT_EQ(verdict(0.0, 0.0), "passed");
  EXPECT_EQ(verdict(std::nan("1"), -std::nan("2")), "passed");
  EXPECT_EQ(verdict(0.0, -0.0), "result 2 differs from stock's bits");
}

INSTANTIATE_TEST_SUITE_P(On, ManyResults, each_device(), device_name);

}  // namespace
}  // namespace simmer::test
