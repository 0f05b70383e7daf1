#include "tuner/trial/pacer.h"

#include <gtest/gtest.h>

#include "tuner/trial/trial_context.h"

namespace simmer::tuner {
namespace {

class Pacing : public testing::Test, public Clock::Script {
 protected:
  double now_us() const override { return time_us; }
  double stopwatch_us() const override { return time_us; }
  void sleep_us(double us) override {
    time_us += us;
    saved_us += saving_rate * us;
  }

  /// The share of the time that a long trial takes from the job, which has long run undisturbed.
  double share_taken(double budget_percent) {
    Pacer pacer(budget_percent, [this] { return saved_us; }, Clock(*this));
    sleep_us(100 * kSecond);
    const double start_us = time_us;
    constexpr int kPieces = 50;
    constexpr double kPieceUs = 20 * kMillisecond;
    for (int piece = 0; piece < kPieces; ++piece) {
      sleep_us(kPieceUs);
      pacer.spend(kPieceUs);
      Clock(*this).poll(100, kSecond, [&] { return pacer.may_go_on(); });
    }
    return kPieces * kPieceUs / (time_us - start_us);
  }

  double time_us = 0;
  double saved_us = 0;
  double saving_rate = 0;
};

TEST_F(Pacing, LongCalmIsNotSavedUp) { EXPECT_NEAR(share_taken(5), Pacer::kLeastShare, 0.01); }

TEST_F(Pacing, WhatIsSavedMeanwhileMayBeTakenToo) {
  saving_rate = 0.3;
  EXPECT_NEAR(share_taken(5), Pacer::kLeastShare + saving_rate, 0.02);
}

TEST_F(Pacing, TheRestAfterALongStallIsShort) {
  Pacer pacer(5, [] { return 0.0; }, Clock(*this));
  sleep_us(10 * kSecond);
  pacer.spend(10 * kSecond);
  EXPECT_FALSE(pacer.may_go_on());
  sleep_us(kSecond / 5);
  EXPECT_TRUE(pacer.may_go_on());
}

TEST_F(Pacing, ANewStepOwesNothingForTheLast) {
  Pacer pacer(5, [] { return 0.0; }, Clock(*this));
  sleep_us(60 * kMillisecond);
  pacer.spend(60 * kMillisecond);
  EXPECT_FALSE(pacer.may_go_on());
  pacer.note_step();
  EXPECT_TRUE(pacer.may_go_on());
  sleep_us(20 * kMillisecond);
  pacer.spend(20 * kMillisecond);
  EXPECT_FALSE(pacer.may_go_on());
}

TEST_F(Pacing, AWaitCountsOnlyFromTheStartOfTheStep) {
  const auto may_go_on_after = [&](double in_step_us) {
    Pacer pacer(5, [] { return 0.0; }, Clock(*this));
    sleep_us(kSecond / 2);
    pacer.note_step();
    sleep_us(in_step_us);
    pacer.spend((kSecond / 2) + in_step_us);
    return pacer.may_go_on();
  };
  EXPECT_TRUE(may_go_on_after(kMillisecond));
  EXPECT_FALSE(may_go_on_after(40 * kMillisecond));
}

TEST_F(Pacing, ATrialWaitsWhileTheJobIsTimed) {
  const auto cpu = make_cpu();
  const std::atomic<bool> stopping = false;
  RunningJob job{{100, [] { return 0.0; }, Clock(*this)},
                 [this] { return time_us < kSecond; },
                 [] { return 0; }};
  TrialContext context(*cpu, stopping, Clock(*this), &job);
  context.pace();
  EXPECT_NEAR(time_us, kSecond, kMillisecond);
  EXPECT_EQ(context.cost_us(), 0);
}

TEST_F(Pacing, ALargerBudgetSetsTheShare) {
  EXPECT_NEAR(share_taken(50), 0.5, 0.01);
  EXPECT_EQ(share_taken(100), 1);
}

}  // namespace
}  // namespace simmer::tuner
