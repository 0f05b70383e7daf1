#include <gtest/gtest.h>

#include <algorithm>

#include "cache/upkeep/history.h"
#include "runtime/tuning.h"

namespace simmer::test {
namespace {

using tuner::Evidence;

/// A job whose cases all come in its first step, so that none is predicted when it is admitted.
class Previews : public Tuning {
 protected:
  static constexpr std::int64_t kCases = 6;
  static constexpr std::int64_t kLastSize = 2000;

  /// The trials of the others come first, since they are called more often.
  std::function<void()> whole_step(Job& job) {
    return [this, &job] {
      for (std::int64_t size = kLastSize + 1; size < kLastSize + kCases; ++size) {
        step(job, size)();
        step(job, size)();
      }
      step(job, kLastSize)();
    };
  }
};

TEST_F(Previews, TheFavouriteServesBeforeItsTrialAndOnlyOnceValidated) {
  plant("quick", taking(0.3, right));
  Job job = start();
  job.train_until_idle(whole_step(job));
  EXPECT_GT(job.counters().calls().served_by(Evidence::kPredicted), 0);
  EXPECT_EQ(job.counters().calls().unvalidated, 0);
  EXPECT_EQ(job.counters().cases_tuned.get(), kCases);
}

TEST_F(Previews, AFavouriteThatIsWrongOnOneCaseNeverServesIt) {
  plant("quick", taking(0.3, [](const at::Tensor& x) {
          return x.numel() == kLastSize ? x.mul(3) : right(x);
        }));
  Job job = start();
  job.train_until_idle(whole_step(job));
  EXPECT_GT(job.counters().rejected.get(), 0);
}

TEST_F(Previews, TheNextRunStartsWithThemAndFinishesTheirTrials) {
  plant("quick", taking(0.3, right));
  const auto previews = [&] { return std::ranges::count_if(cache.records(), cache::is_preview); };
  {
    Job job = start();
    for (int steps = 0; previews() == 0 && steps < 1000; ++steps) {
      job.take_step(whole_step(job));
    }
  }
  const auto stored = std::ssize(cache.records());
  ASSERT_GT(previews(), 0);
  Job job = start();
  job.train_until_idle(whole_step(job));
  EXPECT_EQ(job.counters().cases_from_cache.get(), stored);
  EXPECT_EQ(previews(), 0);
}

TEST(PreviewRecords, NeverOutrankAnOlderTrial) {
  const cache::Record trial{
      .findings = {{.implementation = "stock", .device_us = 5}}, .winner = "stock", .time = 1};
  const cache::Record preview{.findings = {{.implementation = "stock", .predicted_us = 5},
                                           {.implementation = "quick", .predicted_us = 2}},
                              .winner = "quick",
                              .time = 2};
  EXPECT_TRUE(cache::is_newer(trial, preview));
  EXPECT_FALSE(cache::is_newer(preview, trial));
}

TEST_F(Previews, ThereAreNoneWithoutPredictions) {
  plant("quick", taking(0.3, right));
  Job job = start({.predict = false, .budget_percent = 100});
  job.train_until_idle(whole_step(job));
  EXPECT_EQ(job.counters().calls().served_by(Evidence::kPredicted), 0);
  EXPECT_EQ(job.counters().cases_tuned.get(), kCases);
}

}  // namespace
}  // namespace simmer::test
