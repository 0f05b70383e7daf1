#include "tuner/gain/step_finder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

namespace simmer::steps {
namespace {

constexpr std::uint64_t kTrainer = 1;
constexpr std::uint64_t kLoader = 2;

/// The boundaries in one pass of a model whose layers are all alike.
std::vector<Boundary> infer(StepFinder& finder, std::uint64_t thread = kTrainer) {
  constexpr std::size_t kOpsOfLayer = 10;
  constexpr std::size_t kLayers = 24;
  constexpr std::size_t kHead = 100;
  std::vector<Boundary> found;
  for (std::size_t call = 0; call <= kLayers * kOpsOfLayer; ++call) {
    const std::size_t op = call < kLayers * kOpsOfLayer ? call % kOpsOfLayer : kHead;
    if (const auto boundary = finder.on_call(thread, op)) {
      found.push_back(*boundary);
    }
  }
  return found;
}

TEST(StepFinder, TakesTheFirstOptimizerAfterTheBackwardPasses) {
  StepFinder finder;
  EXPECT_EQ(finder.on_optimizer(), std::nullopt);
  for (int step = 0; step < 3; ++step) {
    for (int micro_batch = 0; micro_batch < 2; ++micro_batch) {
      finder.on_backward(kTrainer);
      EXPECT_EQ(finder.on_call(kTrainer, 0).has_value(), step == 0);
    }
    EXPECT_EQ(finder.on_optimizer(), (Boundary{Sign::kOptimizer, step}));
    EXPECT_EQ(finder.on_optimizer(), std::nullopt);
  }
}

TEST(StepFinder, EndsABackwardPassAtTheNextCallOfItsOwnThread) {
  StepFinder finder;
  for (int step = 0; step < 3; ++step) {
    finder.on_backward(kTrainer);
    EXPECT_EQ(finder.on_call(kLoader, 0), std::nullopt);
    finder.on_backward(kTrainer);
    EXPECT_EQ(finder.on_call(kTrainer, 0), (Boundary{Sign::kBackward, step}));
    EXPECT_THAT(infer(finder), testing::IsEmpty());
  }
}

TEST(StepFinder, FindsTheWholeModelAndNotItsLayers) {
  StepFinder finder;
  for (int pass = 0; pass < 20; ++pass) {
    infer(finder);
  }
  const std::int64_t steps = infer(finder).at(0).steps;
  EXPECT_THAT(infer(finder), testing::ElementsAre(Boundary{Sign::kSequence, steps + 1}));
}

TEST(StepFinder, FollowsAnotherThreadOnceTheFirstIsSilent) {
  StepFinder finder;
  finder.on_call(kLoader, 0);
  for (int pass = 0; pass < 40; ++pass) {
    infer(finder);
  }
  EXPECT_THAT(infer(finder, kLoader), testing::IsEmpty());
  EXPECT_THAT(infer(finder), testing::SizeIs(1));
}

TEST(StepFinder, FindsNothingInCallsThatNeverRepeat) {
  StepFinder finder;
  int found = 0;
  for (std::size_t op = 0; op < 300'000; ++op) {
    found += finder.on_call(kTrainer, op) ? 1 : 0;
  }
  EXPECT_EQ(found, 0);
}

}  // namespace
}  // namespace simmer::steps
