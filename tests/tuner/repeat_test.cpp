// What the validator makes of a failure that chance could explain.

#include <gmock/gmock.h>

#include <set>
#include <utility>

#include "support/devices.h"
#include "support/planted.h"
#include "tuner/validation/validator.h"

namespace simmer::test {
namespace {

using Runs = std::set<int>;

/// A copy with a small error everywhere, and three times that in one element of some runs.
class Jitter {
 public:
  Jitter(double error, Runs outliers) : error_(error), outliers_(std::move(outliers)) {}

  Outputs operator()(const Call& call) {
    at::Tensor result = call.inputs[0]->add(error_);
    result[7].add_(outliers_.contains(++run_) ? 2 * error_ : 0);
    return {result};
  }

 private:
  double error_;
  Runs outliers_;
  int run_ = 0;
};

class JitteryCopy final : public Op {
 public:
  explicit JitteryCopy(Jitter stock) : Op({.name = "jittery_copy"}), stock_(std::move(stock)) {}

  bool accepts(const Case& /*c*/) const override { return true; }
  std::string class_of(const Case& /*c*/) const override { return ""; }
  Work work(const Case& /*c*/) const override { return {}; }
  Outputs stock(const Call& call) const override { return stock_(call); }
  std::vector<Probe> probes(const Case& /*c*/) const override { return {{"ones"}}; }
  void generate(const Case& /*c*/, int /*probe*/, Operands& operands,
                at::Generator& /*random*/) const override {
    operands.inputs[0].fill_(1);
  }
  std::vector<Truth> reference(const Case& /*c*/, const Operands& operands) const override {
    return {{operands.inputs[0]}};
  }

 private:
  mutable Jitter stock_;
};

class MarginalFailure : public OnEachDevice {
 protected:
  static std::string verdict(Runs stocks_outliers, Runs candidates_outliers) {
    constexpr double kError = 1e-3;
    const JitteryCopy op(Jitter(kError, std::move(stocks_outliers)));
    Jitter candidate(-kError, std::move(candidates_outliers));
    const PlantedPlan plan([&](const Call& call, Memory&) { return candidate(call); });
    const Case c = Case::parse(op, device(), "f32[2000]");
    std::string result;
    in_trial([&](auto& context) {
      const auto breach = tuner::Validator(c, context, 1).on_generated_data(plan, false);
      result = breach ? breach->inequality : "passed";
    });
    return result;
  }
};

TEST_P(MarginalFailure, PassesIfItDoesNotRepeat) { EXPECT_EQ(verdict({}, {1}), "passed"); }

TEST_P(MarginalFailure, PassesIfStockErrsAsMuchInOtherRuns) {
  EXPECT_EQ(verdict({4, 6}, {1, 2}), "passed");
}

TEST_P(MarginalFailure, CountsIfItRepeatsOnlyLater) {
  EXPECT_THAT(verdict({}, {1, 6}), testing::HasSubstr("largest error"));
}

INSTANTIATE_TEST_SUITE_P(On, MarginalFailure, each_device(), device_name);

}  // namespace
}  // namespace simmer::test
