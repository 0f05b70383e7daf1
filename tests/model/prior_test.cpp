#include "model/prior.h"

#include <gtest/gtest.h>

#include <cmath>
#include <stdexcept>

#include "lessons.h"
#include "tools/costs/fit.h"

namespace simmer::model {
namespace {

constexpr Groups kGroups{1, 2, 3};

double valley(float x) { return std::abs(x) / 2; }

Estimate ask(const Prior& prior, float feature) {
  return prior.predict({kGroups, std::array{feature}}).value_or(Estimate{NAN, NAN});
}

TEST(Prior, FitsWhatNoLineCanAndStaysFlatBeyondItsData) {
  const Prior prior = costs::fit_prior(lessons(kGroups, valley));
  for (const float x : {-0.8F, 0.0F, 0.5F}) {
    EXPECT_NEAR(ask(prior, x).mean, valley(x), 0.03);
  }
  EXPECT_EQ(ask(prior, 50).mean, ask(prior, 1).mean);
}

TEST(Prior, FindsASlopeInTooFewCasesForTrees) {
  const Prior prior = costs::fit_prior(lessons(kGroups, [](float x) { return x / 2.0; }, 0, 14));
  EXPECT_NEAR(ask(prior, 0.4F).mean - ask(prior, -0.4F).mean, 0.4, 0.08);
}

TEST(Prior, IsLessSureWhereTimesScatter) {
  const auto erratic_above_zero = [](float x) { return x > 0 ? 0.2 * std::sin(1e4 * x) : 0; };
  const Prior prior = costs::fit_prior(lessons(kGroups, erratic_above_zero));
  EXPECT_LT(ask(prior, -0.5F).deviation, 0.02);
  EXPECT_GT(ask(prior, 0.5F).deviation, 0.1);
}

TEST(Prior, SaysNothingWithoutEnoughMatchingData) {
  const Prior prior = costs::fit_prior(lessons(kGroups, valley));
  EXPECT_FALSE(prior.predict({{7, 2, 3}, std::array{0.0F}}));
  EXPECT_FALSE(prior.predict({kGroups, std::array{0.0F, 0.0F}}));
  EXPECT_EQ(costs::text_of(costs::fit_prior(lessons(kGroups, valley, 0, 3))), "");
}

TEST(Prior, AHandfulOfCasesGivesAnEstimateThatCoversTheTruth) {
  const Prior prior = costs::fit_prior(lessons(kGroups, valley, 0, 6));
  for (const float x : {-1.0F, 0.0F, 1.0F}) {
    EXPECT_NEAR(ask(prior, x).mean, valley(x), ask(prior, x).deviation);
  }
}

TEST(Prior, SurvivesAsTextExactly) {
  const Prior prior = costs::fit_prior(lessons(kGroups, valley, 0.05));
  const Prior parsed = Prior::parse(costs::text_of(prior));
  EXPECT_EQ(costs::text_of(parsed), costs::text_of(prior));
  EXPECT_EQ(ask(parsed, 0.3F).mean, ask(prior, 0.3F).mean);
}

TEST(Prior, RefusesDamagedText) {
  const std::string text = costs::text_of(costs::fit_prior(lessons(kGroups, valley)));
  EXPECT_THROW(Prior::parse(text.substr(0, text.size() / 2)), std::invalid_argument);
  EXPECT_THROW(Prior::parse("1 1\n\n0 0.5\n\n\n\n"), std::invalid_argument);
  EXPECT_THROW(Prior::parse("1 0" + text.substr(text.find('\n'))), std::invalid_argument);
}

TEST(Prior, TheShippedOneLoads) { EXPECT_NE(costs::text_of(*Prior::shipped()), ""); }

}  // namespace
}  // namespace simmer::model
