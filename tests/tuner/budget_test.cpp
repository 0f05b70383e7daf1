#include <gtest/gtest.h>

#include "tuner/schedule/scheduler.h"

namespace simmer::tuner {
namespace {

TEST(RankSchedule, AProcessAloneIsChargedItsCostAndNeverPauses) {
  RankSchedule schedule(1);
  EXPECT_EQ(schedule.charge_us(10, 500), 10);
  schedule.pause(kSecond);
  EXPECT_FALSE(schedule.is_paused(kSecond));
}

TEST(RankSchedule, ARankIsChargedForAllButNoMoreThanTheTimeThatPassed) {
  EXPECT_EQ(RankSchedule(8).charge_us(10, 500), 80);
  EXPECT_EQ(RankSchedule(1000).charge_us(10, 500), 500);
  EXPECT_EQ(RankSchedule(1000).charge_us(10, 5), 10);
}

TEST(RankSchedule, RanksThatRanOutAtDifferentMomentsResumeTogether) {
  constexpr double kStart = 1000 * RankSchedule::kPeriodUs;
  for (const double share : {0.01, 0.5, 0.99}) {
    RankSchedule schedule(2);
    schedule.pause(kStart + (share * RankSchedule::kPeriodUs));
    EXPECT_TRUE(schedule.is_paused(kStart + RankSchedule::kPeriodUs - 1));
    EXPECT_FALSE(schedule.is_paused(kStart + RankSchedule::kPeriodUs));
    EXPECT_FALSE(schedule.is_paused(kStart - (3600 * kSecond))) << "after the clock was set back";
  }
}

}  // namespace
}  // namespace simmer::tuner
