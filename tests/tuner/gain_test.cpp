#include "tuner/gain/gain.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace simmer::tuner {
namespace {

/// Five blocks of three steps around these times, Simmer's first.
Gain gain_of(const std::array<double, 5>& block_us, double noise, std::mt19937& random) {
  std::normal_distribution<double> factor(1, noise);
  std::array<Timing, 5> blocks;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    for (int step = 0; step < 3; ++step) {
      blocks.at(i).add(block_us.at(i) * factor(random), 0);
    }
  }
  return Gain::of(blocks);
}

TEST(Gain, TheTruthIsMostlyWithinTheUncertainty) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same on every run
  int within = 0;
  for (int run = 0; run < 1000; ++run) {
    const Gain gain = gain_of({100, 150, 100, 150, 100}, 0.02, random);
    within += std::abs(gain.speedup() - 1.5) <= gain.uncertainty ? 1 : 0;
    EXPECT_LT(gain.uncertainty, 0.2);
  }
  EXPECT_GT(within, 930);
}

TEST(Gain, AStepThatSavesACheckpointDoesNotMoveIt) {
  std::array<Timing, 5> blocks;
  for (int step = 0; step < 15; ++step) {
    blocks.at(step / 3).add(step == 4 ? 9000 : 100 * (1 + (step / 3 % 2)), 0);
  }
  EXPECT_DOUBLE_EQ(Gain::of(blocks).speedup(), 2);
}

TEST(Gain, NoiseIsSeldomTakenForALoss) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): the same on every run
  int losses = 0;
  for (int run = 0; run < 1000; ++run) {
    losses += gain_of({100, 100, 100, 100, 100}, 0.1, random).is_loss ? 1 : 0;
  }
  EXPECT_LT(losses, 20);
}

TEST(Gain, ALossShowsInEveryBlock) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): the same on every run
  EXPECT_TRUE(gain_of({110, 100, 110, 100, 110}, 0.01, random).is_loss);
  EXPECT_FALSE(gain_of({130, 100, 130, 100, 90}, 0.01, random).is_loss);
}

}  // namespace
}  // namespace simmer::tuner
