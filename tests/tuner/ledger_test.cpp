#include "tuner/ledger.h"

#include <gtest/gtest.h>

namespace simmer::tuner {
namespace {

TEST(Bursts, AProcessAloneIsChargedItsCostAndNeverPauses) {
  Bursts bursts(1);
  EXPECT_EQ(bursts.charge_us(10, 500), 10);
  bursts.pause(kSecond);
  EXPECT_FALSE(bursts.is_paused(kSecond));
}

TEST(Bursts, ARankIsChargedForAllButNoMoreThanTheTimeThatPassed) {
  EXPECT_EQ(Bursts(8).charge_us(10, 500), 80);
  EXPECT_EQ(Bursts(1000).charge_us(10, 500), 500);
  EXPECT_EQ(Bursts(1000).charge_us(10, 5), 10);
}

TEST(Bursts, RanksThatRanOutAtDifferentMomentsResumeTogether) {
  constexpr double kStart = 1000 * Bursts::kPeriodUs;
  for (const double share : {0.01, 0.5, 0.99}) {
    Bursts bursts(2);
    bursts.pause(kStart + (share * Bursts::kPeriodUs));
    EXPECT_TRUE(bursts.is_paused(kStart + Bursts::kPeriodUs - 1));
    EXPECT_FALSE(bursts.is_paused(kStart + Bursts::kPeriodUs));
    EXPECT_FALSE(bursts.is_paused(kStart - (3600 * kSecond))) << "after the clock was set back";
  }
}

}  // namespace
}  // namespace simmer::tuner
