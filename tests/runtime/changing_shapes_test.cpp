#include <gtest/gtest.h>

#include "runtime/tuning.h"

namespace simmer::test {
namespace {

using tuner::Evidence;
using ChangingShapes = Tuning;

TEST_F(ChangingShapes, AQuickSetUpBeatsAQuickKernel) {
  op.has_slow_setup = true;
  plant("ready", taking(1.05, right));
  Job job = start();
  std::int64_t size = 2000;
  job.train([&] { step(job, ++size)(); }, [&] { return job.counters().calls().replaced > 0; });
  EXPECT_GT(job.counters().calls().served_by(Evidence::kPredicted), 0);

  // A shape that does come back goes to the quicker kernel.
  job.train_until_idle(step(job, 1000));
  const std::int64_t replaced = job.counters().calls().replaced;
  step(job, 1000)();
  EXPECT_EQ(job.counters().calls().replaced, replaced);
}

TEST_F(ChangingShapes, ACaseOfTwoStepsInARowRecursUnlessItsClassKeepsChanging) {
  plant("quick", taking(0.5, right));
  Job job = start({.budget_percent = 0});
  const auto recurring_after = [&](std::int64_t size) {
    job.take_step(step(job, size));
    job.time.advance(100 * tuner::kMillisecond);
    job.tuner().on_optimizer(false);
    return std::ranges::count_if(job.cases(), [](const auto& one) { return one->is_recurring(); });
  };
  EXPECT_EQ(recurring_after(1000), 0);
  EXPECT_EQ(recurring_after(1000), 1);
  for (std::int64_t size = 2000; size < 2020; size += 2) {
    recurring_after(size);
  }
  recurring_after(3000);
  EXPECT_EQ(recurring_after(3000), 1);
}

TEST_F(ChangingShapes, TheFirstTrialWaitsUntilTheSecondStepHasShownAllCases) {
  plant("quick", taking(0.5, right));
  Job job = start();
  job.take_step(step(job, 2000));
  job.tuner().on_optimizer(false);
  for (int call = 0; call < 30; ++call) {
    job.take_step(step(job, 2000));
  }
  EXPECT_EQ(job.counters().trials.get(), 0);
  job.tuner().on_optimizer(false);
  job.take_step(step(job, 2000));
  EXPECT_GT(job.counters().trials.get(), 0);
}

class SlowSetUp : public Tuning {
 protected:
  SlowSetUp() {
    op.has_slow_setup = true;
    plant("ready", taking(1.05, right));
  }

  void train_on_new_sizes(std::int64_t steps) {
    Job job = start();
    for (std::int64_t size = 2000; size < 2000 + steps; ++size) {
      job.take_step(step(job, size));
      job.time.advance(100 * tuner::kMillisecond);
      job.tuner().on_optimizer(false);
    }
  }

  bool leaves_stock(Job& job, std::int64_t size) {
    const std::int64_t before = job.counters().calls().replaced;
    job.take_step(step(job, size));
    return job.counters().calls().replaced > before;
  }
};

TEST_F(SlowSetUp, AFrozenJobIsSparedItFromItsFirstCall) {
  train_on_new_sizes(300);
  const auto records = cache.records();
  const auto one_off = std::ranges::max_element(records, {}, &cache::Record::calls_per_case);
  ASSERT_EQ(one_off->winner, "stock");
  Job job = start({.mode = tuner::Mode::kFrozen});
  EXPECT_TRUE(leaves_stock(job, 5000));
  EXPECT_TRUE(leaves_stock(job, Case::parse(op, c10::kCPU, one_off->case_text).inputs[0].numel()));
}

TEST_F(SlowSetUp, AWarmJobIsSparedItUntilAShapeRecurs) {
  train_on_new_sizes(300);
  Job job = start();
  leaves_stock(job, 4999);  // while the cache loads
  EXPECT_TRUE(leaves_stock(job, 5000));
  job.train_until_idle(step(job, 5000));
  EXPECT_FALSE(leaves_stock(job, 5000));
}

TEST_F(SlowSetUp, ASlowFirstStepIsNotTakenForChangingShapes) {
  {
    Job job = start();
    for (std::int64_t size = 2000; size < 2040; ++size) {
      job.take_step(step(job, size));
      job.time.advance(100 * tuner::kMillisecond);
    }
  }
  ASSERT_GT(cache.records().size(), 1);
  Job job = start({.mode = tuner::Mode::kFrozen});
  EXPECT_FALSE(leaves_stock(job, 5000));
}

/// More new shapes in each step than the worker can validate.
class Stream : public Tuning {
 protected:
  void train_on_new_sizes(Job& job, int steps) {
    for (int i = 0; i < steps; ++i) {
      job.take_step([&] {
        for (int call = 0; call < 20; ++call) {
          step(job, size += 2)();
        }
      });
      job.time.advance(50 * tuner::kMillisecond);
      job.tuner().on_optimizer(false);
    }
  }

  std::int64_t size = 1000;
};

TEST_F(Stream, APredictionThatIsNotQueuedStillEndsWithItsClassesTrust) {
  std::atomic<bool> is_broken = false;
  const auto job_thread = std::this_thread::get_id();
  plant("quick", taking(0.5, [&](const at::Tensor& x) {
          return is_broken && std::this_thread::get_id() != job_thread ? x.mul(3) : right(x);
        }));
  Job job = start();
  train_on_new_sizes(job, 20);
  job.tuner().pause();
  train_on_new_sizes(job, 3);
  const auto cases = job.cases();
  const auto is_unqueued = [](const auto& state) { return state->trusted_at >= 0; };
  ASSERT_GE(std::ranges::count_if(cases, is_unqueued), 40);
  const std::int64_t unqueued_size = size;

  is_broken = true;
  job.tuner().resume();
  job.train([&] { step(job, size += 2)(); }, [&] { return job.counters().rejected.get() > 0; });
  const std::int64_t before = job.counters().calls().replaced;
  step(job, unqueued_size)();
  EXPECT_EQ(job.counters().calls().replaced, before);
}

TEST_F(Stream, APredictionThatIsNotQueuedIsValidatedIfItComesBack) {
  plant("quick", taking(0.5, right));
  Job job = start();
  train_on_new_sizes(job, 20);
  job.tuner().pause();
  train_on_new_sizes(job, 3);
  const auto state = job.cases().back();
  ASSERT_GE(state->trusted_at, 0);
  job.tuner().resume();
  job.train(step(job, size), [&] { return state->choices.newest().validated.load(); });
  EXPECT_FALSE(state->is_recurring());
}

TEST_F(ChangingShapes, TheClassWithTheSlowSetUpIsTunedBeforeMostOthers) {
  constexpr std::int64_t kClasses = 30;
  op.classes = kClasses;
  op.has_slow_setup = true;
  // The worker's own order counts. How far it gets during a step depends on the machine's load.
  std::set<std::int64_t> tried_earlier;
  std::atomic<bool> is_tried = false;
  const auto job_thread = std::this_thread::get_id();
  plant("ready", taking(0.95, [&](const at::Tensor& x) {
          if (x.numel() % kClasses == 0) {
            is_tried = true;
          } else if (!is_tried && std::this_thread::get_id() != job_thread) {
            tried_earlier.insert(x.numel() % kClasses);
          }
          return right(x);
        }));
  Job job = start({.budget_percent = 100});
  std::int64_t size = 40 * kClasses;
  bool is_served = false;
  job.train(
      [&] {
        for (std::int64_t call = 0; call < kClasses; ++call) {
          const std::int64_t replaced = job.counters().calls().replaced;
          step(job, ++size)();
          is_served |= size % kClasses == 0 && job.counters().calls().replaced > replaced;
        }
      },
      [&] { return is_served; });
  job.tuner().stop();
  EXPECT_LT(tried_earlier.size(), kClasses / 3);
}

TEST_F(ChangingShapes, AnEndlessStreamLeavesLittleInTheCache) {
  constexpr std::int64_t kShapes = runtime::SharedMemo::kCapacity + 2000;
  plant("quick", taking(0.5, right));
  Job job = start();
  const at::Tensor data = at::randn({kShapes + 1000});
  std::int64_t size = 1000;
  job.train(
      [&] {
        for (int call = 0; call < 100 && size < data.numel(); ++call) {
          Operands operands;
          operands.inputs = {data.narrow(0, 0, ++size)};
          job.call(op, operands);
        }
      },
      [&] { return size == data.numel(); });
  job.tuner().stop();
  EXPECT_EQ(job.counters().cases_seen.get(), kShapes);
  EXPECT_LE(job.counters().cases_tuned.get(), 16);  // log₂ of the shapes
  const auto all = cache::Store(cache.locations(), [](const auto&) {}).load_with_untuned();
  EXPECT_LE(all.size(), tuner::Queue::kMostUntuned + 16);
}

}  // namespace
}  // namespace simmer::test
