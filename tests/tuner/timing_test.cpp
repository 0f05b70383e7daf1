#include "tuner/trial/timing.h"

#include <gtest/gtest.h>

namespace simmer::tuner {
namespace {

Timing timing_of(std::initializer_list<double> device_us, double host_us = 1) {
  Timing timing;
  for (const double us : device_us) {
    timing.add(us, host_us);
  }
  return timing;
}

TEST(Timing, AClearGainWins) {
  EXPECT_TRUE(timing_of({90, 91, 90}).beats(timing_of({100, 101, 99})));
  EXPECT_FALSE(timing_of({100, 101, 99}).beats(timing_of({90, 91, 90})));
}

TEST(Timing, AGainWithinTheNoiseOrTooSmallDoesNot) {
  EXPECT_FALSE(timing_of({70, 90, 110}).beats(timing_of({80, 100, 120})));
  EXPECT_FALSE(timing_of({99, 99, 99}).beats(timing_of({100, 100, 100})));
  EXPECT_FALSE(Timing().beats(timing_of({100})));
}

TEST(Timing, OneDisturbedReadingChangesNothing) {
  EXPECT_EQ(timing_of({900, 90}).least_cost_us(), 90);
  EXPECT_TRUE(timing_of({90, 900, 90, 91, 90}).beats(timing_of({100, 101, 99})));
}

TEST(Timing, AHostThatIsDisturbedMostOfTheTimeKeepsItsPace) {
  Timing timing;
  for (const double host_us : {70, 40, 21, 41, 20, 29, 30, 21, 38}) {
    timing.add(5, host_us);
  }
  EXPECT_EQ(timing.cost_us(), 21);
  EXPECT_EQ(timing.usual_host_us(), 30);
  EXPECT_EQ(Timing().host_us(), 0);
}

TEST(Timing, AHostThatCannotKeepUpSetsThePace) {
  EXPECT_FALSE(timing_of({5, 5, 5}, 20).beats(timing_of({10, 10, 10}, 8)));
  EXPECT_TRUE(timing_of({500, 500, 500}, 20).beats(timing_of({1000, 1000, 1000}, 8)));
}

TEST(Timing, APlainLeadCountsHoweverDisturbedTheOtherIs) {
  const Timing disturbed = timing_of({3000, 11000}, 2900);
  const Timing far_ahead = timing_of({100}, 90);
  const Timing ahead = timing_of({2500}, 90);
  EXPECT_TRUE(far_ahead.beats(disturbed));
  EXPECT_FALSE(ahead.beats(disturbed));
  EXPECT_FALSE(disturbed.beats(far_ahead));
}

}  // namespace
}  // namespace simmer::tuner
