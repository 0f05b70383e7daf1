#include "tuner/schedule/budget.h"

#include <gtest/gtest.h>

namespace simmer::tuner {
namespace {

TEST(RankSchedule, AProcessAloneIsChargedItsCostAndNeverPauses) {
  RankSchedule bursts(1);
  EXPECT_EQ(bursts.charge_us(10, 500), 10);
  bursts.pause(kSecond);
  EXPECT_FALSE(bursts.is_paused(kSecond));
}

TEST(RankSchedule, ARankIsChargedForAllButNoMoreThanTheTimeThatPassed) {
  EXPECT_EQ(RankSchedule(8).charge_us(10, 500), 80);
  EXPECT_EQ(RankSchedule(1000).charge_us(10, 500), 500);
  EXPECT_EQ(RankSchedule(1000).charge_us(10, 5), 10);
}

TEST(RankSchedule, RanksThatRanOutAtDifferentMomentsResumeTogether) {
  constexpr double kStart = 1000 * RankSchedule::kPeriodUs;
  for (const double share : {0.01, 0.5, 0.99}) {
    RankSchedule bursts(2);
    bursts.pause(kStart + (share * RankSchedule::kPeriodUs));
    EXPECT_TRUE(bursts.is_paused(kStart + RankSchedule::kPeriodUs - 1));
    EXPECT_FALSE(bursts.is_paused(kStart + RankSchedule::kPeriodUs));
    EXPECT_FALSE(bursts.is_paused(kStart - (3600 * kSecond))) << "after the clock was set back";
  }
}

}  // namespace
}  // namespace simmer::tuner
