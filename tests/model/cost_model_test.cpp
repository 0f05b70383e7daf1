#include "model/cost_model.h"

#include <gtest/gtest.h>

#include <cmath>

#include "lessons.h"
#include "tools/costs/fit.h"

namespace simmer::model {
namespace {

void teach(CostModel& model, Groups groups, double offset, double noise = 0) {
  const auto line = [&](float x) { return offset - (0.2 * x); };
  for (const auto& one_case : lessons(groups, line, noise)) {
    model.observe(one_case);
  }
}

Estimate ask(const CostModel& model, Groups groups, float feature) {
  return model.predict({groups, std::array{feature}});
}

TEST(CostModel, LearnsATrend) {
  CostModel model;
  teach(model, {1, 2, 3}, 0.2);
  EXPECT_NEAR(ask(model, {1, 2, 3}, 0.8F).mean, 0.04, 0.01);
  EXPECT_NEAR(ask(model, {1, 2, 3}, -0.8F).mean, 0.36, 0.01);
}

TEST(CostModel, ANewGroupStartsFromItsImplementationAndIsLessSure) {
  CostModel model;
  teach(model, {1, 2, 3}, 0.2);
  EXPECT_NEAR(ask(model, {1, 4, 5}, -0.8F).mean, 0.36, 0.06);
  EXPECT_EQ(ask(model, {6, 7, 8}, 0.8F).mean, 0);
  EXPECT_GT(ask(model, {1, 4, 5}, 0).deviation, ask(model, {1, 2, 3}, 0).deviation);
  EXPECT_GT(ask(model, {6, 7, 8}, 0).deviation, ask(model, {1, 4, 5}, 0).deviation);
}

TEST(CostModel, ClassesThatDifferAreToldApart) {
  CostModel model;
  teach(model, {1, 2, 3}, 0.2);
  teach(model, {1, 4, 3}, -0.2);
  EXPECT_GT(ask(model, {1, 2, 3}, 0).mean, 0.15);
  EXPECT_LT(ask(model, {1, 4, 3}, 0).mean, -0.15);
}

TEST(CostModel, ItsDeviationFollowsItsRealErrors) {
  CostModel steady;
  CostModel erratic;
  teach(steady, {1, 2, 3}, 0);
  teach(erratic, {1, 2, 3}, 0, 0.1);
  EXPECT_LT(ask(steady, {1, 2, 3}, 0).deviation, 0.04);
  EXPECT_NEAR(ask(erratic, {1, 2, 3}, 0).deviation, 0.1, 0.03);
}

TEST(CostModel, StartsFromItsPriorAndOutgrowsAWrongOne) {
  const auto step = [](float x) { return x > 0 ? 0.3 : -0.3; };
  CostModel model(std::make_shared<const Prior>(costs::fit_prior(lessons({1, 2, 3}, step, 0.02))));
  EXPECT_NEAR(ask(model, {1, 4, 5}, 0.2F).mean, 0.3, 0.03);
  for (const auto& one_case : lessons({1, 4, 5}, [&](float x) { return -step(x); })) {
    model.observe(one_case);
  }
  EXPECT_NEAR(ask(model, {1, 4, 5}, 0.2F).mean, -0.3, 0.05);
}

TEST(CostModel, AFewCasesShowThatThisMachineIsSlowerThanThePriors) {
  CostModel model(std::make_shared<const Prior>(
      costs::fit_prior(lessons({1, 2, 3}, [](float x) { return x; }, 0.1))));
  for (const float x : {-0.5F, 0.0F, 0.5F}) {
    model.observe(std::vector<Observation>{{{1, 2, 3}, {x}, x + 0.7, Quantity::kTime}});
  }
  EXPECT_NEAR(model.predict({{1, 4, 3}, std::array{0.2F}, Quantity::kTime}).mean, 0.9, 0.1);
}

TEST(CostModel, IgnoresWhatIsNotFinite) {
  CostModel model;
  teach(model, {1, 2, 3}, 0.2);
  model.observe(std::vector<Observation>{{{1, 2, 3}, {0.0F}, INFINITY}, {{1, 2, 3}, {NAN}, 1}});
  EXPECT_NEAR(ask(model, {1, 2, 3}, 0).mean, 0.2, 0.01);
}

TEST(CostModel, AnEndlessStreamOfGroupsStaysBoundedAndTheNewestIsLearned) {
  CostModel model;
  for (std::uint64_t group = 0; group < 3 * CostModel::kMostGroups; ++group) {
    model.observe(std::vector<Observation>{{{1, group, group}, {0.0F}, 0}});
  }
  teach(model, {2, 9000, 9000}, 0.2);
  EXPECT_EQ(model.group_count(), 2 + (2 * CostModel::kMostGroups));
  EXPECT_NEAR(ask(model, {2, 9000, 9000}, 0).mean, 0.2, 0.01);
}

}  // namespace
}  // namespace simmer::model
