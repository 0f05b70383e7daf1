#include "model/cost_model.h"

#include <gtest/gtest.h>

#include <cmath>

namespace simmer::model {
namespace {

void teach(CostModel& model, std::array<std::uint64_t, 3> groups, double offset) {
  for (int i = -20; i <= 20; ++i) {
    const std::array features{static_cast<float>(i) / 20};
    model.observe({groups, features}, offset - (0.5 * features[0]));
  }
}

Estimate ask(const CostModel& model, std::array<std::uint64_t, 3> groups, float feature) {
  return model.predict({groups, std::array{feature}});
}

TEST(CostModel, LearnsATrend) {
  CostModel model;
  teach(model, {1, 2, 3}, 0.2);
  EXPECT_NEAR(ask(model, {1, 2, 3}, 0.8F).mean, -0.2, 0.01);
  EXPECT_NEAR(ask(model, {1, 2, 3}, -0.8F).mean, 0.6, 0.01);
}

TEST(CostModel, ANewGroupStartsFromTheOneAroundItAndIsLessSure) {
  CostModel model;
  teach(model, {1, 2, 3}, 0.2);
  EXPECT_NEAR(ask(model, {1, 4, 5}, 0.8F).mean, -0.2, 0.02);
  EXPECT_EQ(ask(model, {6, 7, 8}, 0.8F).mean, 0);
  EXPECT_GT(ask(model, {1, 4, 5}, 0).deviation, ask(model, {1, 2, 3}, 0).deviation);
  EXPECT_GT(ask(model, {6, 7, 8}, 0).deviation, ask(model, {1, 4, 5}, 0).deviation);
}

TEST(CostModel, GroupsThatDifferAreToldApart) {
  CostModel model;
  teach(model, {1, 2, 3}, 0.3);
  teach(model, {1, 4, 5}, -0.3);
  EXPECT_NEAR(ask(model, {1, 2, 3}, 0).mean, 0.3, 0.01);
  EXPECT_NEAR(ask(model, {1, 4, 5}, 0).mean, -0.3, 0.01);
}

TEST(CostModel, IgnoresWhatIsNotFinite) {
  CostModel model;
  teach(model, {1, 2, 3}, 0.2);
  model.observe({{1, 2, 3}, std::array{0.0F}}, INFINITY);
  model.observe({{1, 2, 3}, std::array{NAN}}, 1);
  EXPECT_NEAR(ask(model, {1, 2, 3}, 0).mean, 0.2, 0.01);
}

}  // namespace
}  // namespace simmer::model
