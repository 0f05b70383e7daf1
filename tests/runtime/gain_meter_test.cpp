#include <gmock/gmock.h>
#include <torch/csrc/autograd/variable.h>

#include "runtime/summary.h"
#include "runtime/tuning.h"

namespace simmer::test {
namespace {

using testing::HasSubstr;
using tuner::WhyUnmeasured;

at::Tensor new_node() { return at::randn({}).requires_grad_().neg(); }

void in_backward_of(const at::Tensor& result, const std::function<void()>& body) {
  result.register_hook([&](const at::Tensor& /*gradient*/) { body(); });
  result.backward();
}

/// A winner that takes half of stock's time in a trial, and `share` of it in the job.
class Measuring : public Tuning {
 protected:
  static constexpr double kRestOfStepUs = 2 * kStockUs;

  Measuring() {
    op.flops_per_element = 1000;
    plant("quick", [this](const Call& call, Memory& memory) {
      const bool is_job = std::this_thread::get_id() == job_thread;
      return taking(is_job ? share : 0.5, right)(call, memory);
    });
  }

  static tuner::Settings settings() { return {.budget_percent = 100, .first_review_us = 1e12}; }

  /// Two calls, of which the second is in a backward pass. Notes how many stock has served.
  void passes(Job& job, std::int64_t size = 2000) {
    const std::int64_t before = job.counters().calls().replaced;
    step(job, size)();
    in_backward_of(new_node(), step(job, size));
    scripted_clock_us += kRestOfStepUs;
    job.time.advance(90 * tuner::kMillisecond);
    calls_on_stock.push_back(2 - (job.counters().calls().replaced - before));
  }

  std::function<void()> training(Job& job) {
    return [this, &job] {
      passes(job);
      job.tuner().on_optimizer(false);
    };
  }

  static void until_measured(Job& job, const std::function<void()>& step) {
    const std::int64_t before = job.counters().measurements.get();
    job.train(step, [&] { return job.counters().measurements.get() > before; });
  }

  static void take_steps(Job& job, const std::function<void()>& step, int count) {
    for (int i = 0; i < count; ++i) {
      job.take_step(step);
    }
  }

  static tuner::Gain gain_of(Job& job) {
    return job.counters().measurement().gain.value_or(tuner::Gain());
  }

  static std::string summary(Job& job) {
    return runtime::summary_of(job.counters(), job.tuner().totals());
  }

  /// Beyond the first few, in which the cache loads.
  std::vector<std::size_t> steps_on_stock() const {
    std::vector<std::size_t> steps;
    for (std::size_t i = 5; i < calls_on_stock.size(); ++i) {
      if (calls_on_stock[i] > 0) {
        steps.push_back(i);
      }
    }
    return steps;
  }

  const std::thread::id job_thread = std::this_thread::get_id();
  double share = 0.5;
  std::vector<std::int64_t> calls_on_stock;
};

TEST_F(Measuring, TheFigureIsOfWholeStepsAndNotOfTheTrial) {
  share = 0.75;
  Job job = start(settings());
  until_measured(job, training(job));
  EXPECT_DOUBLE_EQ(gain_of(job).speedup(), 4 / 3.5);
  EXPECT_THAT(summary(job), testing::StartsWith("measured 1.14x (+/- 0.00) stock's speed"));
  EXPECT_DOUBLE_EQ(job.tuner().meter().winnings_us() * 2e3, job.counters().calls().saved_ns);
}

TEST_F(Measuring, StockGetsAFewWholeStepsAndEverFewer) {
  tune_once();
  Job job = start(settings());
  take_steps(job, training(job), 2000);
  EXPECT_EQ(job.counters().measurements.get(), 2);
  EXPECT_EQ(steps_on_stock().size(), 16);
  EXPECT_GT(steps_on_stock().front(), 128);
}

TEST_F(Measuring, AStepWithAccumulatedGradientsCountsAsOne) {
  Job job = start(settings());
  until_measured(job, [&] {
    passes(job);
    training(job)();
    job.tuner().on_optimizer(false);  // a second optimizer
  });
  EXPECT_DOUBLE_EQ(gain_of(job).stock_step_us, 8 * kStockUs);
}

TEST_F(Measuring, BackwardPassesAreStepsWhereNoOptimizerShows) {
  Job job = start(settings());
  until_measured(job, [&] { passes(job); });
  EXPECT_DOUBLE_EQ(gain_of(job).stock_step_us, 4 * kStockUs);
  EXPECT_DOUBLE_EQ(gain_of(job).step_us, 3 * kStockUs);
}

TEST_F(Measuring, ARepeatingSequenceIsAStepOfInference) {
  Job job = start(settings());
  until_measured(job, [&] {
    for (const std::int64_t size : {2000, 2000, 3000}) {
      step(job, size)();
    }
    job.time.advance(20 * tuner::kMillisecond);
  });
  EXPECT_DOUBLE_EQ(gain_of(job).stock_step_us, 3 * kStockUs);
  EXPECT_DOUBLE_EQ(gain_of(job).speedup(), 2);
}

TEST_F(Measuring, StepsOfDifferentSizesGetNoFigureAndNoneGoesToStock) {
  tune_once();
  Job job = start(settings());
  int steps = 0;
  const auto uneven = [&] {
    passes(job);
    if (++steps % 2 == 0) {
      passes(job);
    }
    job.tuner().on_optimizer(false);
  };
  take_steps(job, uneven, 300);
  EXPECT_THAT(summary(job), HasSubstr("the gain was not measured: the steps differ in size"));
  EXPECT_THAT(steps_on_stock(), testing::IsEmpty());
}

TEST_F(Measuring, SimmerStandsAsideWhileTheJobIsSlowerWithIt) {
  share = 1.5;
  Job job = start(settings());
  until_measured(job, training(job));
  EXPECT_THAT(summary(job), HasSubstr("so Simmer stood aside"));
  EXPECT_EQ(job.tuner().meter().winnings_us(), 0);
  take_steps(job, training(job), 20);
  EXPECT_EQ(calls_on_stock.back(), 2);

  share = 0.5;
  until_measured(job, training(job));
  EXPECT_DOUBLE_EQ(gain_of(job).speedup(), 4 / 3.0);
  EXPECT_EQ(calls_on_stock.back(), 0);
}

TEST_F(Measuring, AnotherModelGetsItsOwnVerdictAsSoonAsAFreshProcessWould) {
  share = 1.5;
  Job job = start(settings());
  until_measured(job, training(job));
  until_measured(job, training(job));
  ASSERT_TRUE(job.tuner().meter().stands_aside());

  share = 0.5;
  calls_on_stock.clear();
  until_measured(job, [&] {
    passes(job, 3000);
    job.tuner().on_optimizer(false);
  });
  EXPECT_LT(calls_on_stock.size(), 200);
  EXPECT_EQ(calls_on_stock.at(20), 0);
  EXPECT_DOUBLE_EQ(gain_of(job).speedup(), 4 / 3.0);
}

TEST_F(Measuring, RanksSampleTheSameStepsWhateverTheirClocksSay) {
  tune_once();
  const auto sampled_steps = [&](double late_us) {
    calls_on_stock.clear();
    tuner::Settings of_rank = settings();
    of_rank.ranks = 2;
    Job job = start(of_rank);
    job.time.advance(late_us);
    take_steps(job, training(job), 600);
    return steps_on_stock();
  };
  const auto first = sampled_steps(0);
  EXPECT_EQ(first.size(), 16);
  EXPECT_EQ(sampled_steps(1000 * tuner::kSecond), first);
}

TEST_F(Measuring, AFrozenJobKeepsItsBits) {
  tune_once();
  Job job = start({.mode = tuner::Mode::kFrozen});
  take_steps(job, training(job), 300);
  EXPECT_THAT(steps_on_stock(), testing::IsEmpty());
  EXPECT_EQ(job.counters().measurement().why_not, WhyUnmeasured::kWouldChangeBits);
}

TEST_F(Measuring, ABackwardPassGetsWhatItsForwardPassHad) {
  tune_once();
  Job job = start(settings());
  job.train(training(job), [&] { return job.tuner().meter().is_sampling(); });
  at::Tensor earlier;
  while (!job.tuner().meter().stock_switch().is_on()) {
    earlier = new_node();
    job.take_step(training(job));
  }
  job.take_step(training(job));
  const std::int64_t before = job.counters().calls().replaced;
  in_backward_of(earlier, step(job));
  EXPECT_EQ(job.counters().calls().replaced, before + 1);
}

TEST_F(Measuring, AJobThatStopsSteppingInASampleGetsSimmerBack) {
  tune_once();
  Job job = start(settings());
  const auto& stock = job.tuner().meter().stock_switch();
  while (!stock.is_on()) {
    job.take_step(training(job));
  }
  job.train_until_idle(step(job));
  EXPECT_FALSE(stock.is_on());
  EXPECT_EQ(job.counters().measurements.get(), 0);
}

TEST_F(Measuring, AProfileHasNoStepsOnStock) {
  tune_once();
  Job job = start(settings());
  while (!job.tuner().meter().stock_switch().is_on()) {
    job.take_step(training(job));
  }
  job.tuner().pause();
  job.take_step(training(job));
  calls_on_stock.clear();
  take_steps(job, training(job), 600);
  job.tuner().resume();
  EXPECT_THAT(steps_on_stock(), testing::IsEmpty());
}

/// A meter without a tuner, on one of several ranks. Only Simmer has ever served its one case.
class BareMeter : public testing::Test {
 protected:
  BareMeter() { op.flops_per_element = 1000; }
  ~BareMeter() override { scripted_room_to_double = true; }

  void take_steps(int count, bool is_tuning) {
    const auto call = [&] { meter.on_call(state, tuner::ChoiceHistory::latest_epoch()); };
    for (int step = 0; step < count; ++step) {
      counters.fused_calls.add();
      call();
      in_backward_of(new_node(), call);
      scripted_clock_us += meter.stock_switch().is_on() ? kStockUs : 2 * kStockUs;
      steps_on_stock += meter.stock_switch().is_on() ? 1 : 0;
      meter.on_optimizer(true, is_tuning);
      meter.poll();
    }
  }

  Doubling op{/*records_graph=*/true};
  ScriptedClock time;
  tuner::Counters counters;
  cache::FileSystem files;
  tuner::ChoiceLogger logger{{}, files, [] {}};
  tuner::GainMeter meter{{.ranks = 2}, counters, logger, time.clock(), [] {}};
  const std::unique_ptr<tuner::Processor> processor = ScriptedCpu::make(c10::kCPU);
  tuner::Slot slot{*processor, time.clock()};
  const tuner::CaseState state{Case::parse(op, c10::kCPU, "f32[8]"),
                               slot,
                               0,
                               {},
                               std::make_shared<tuner::ClassActivity>("", 0)};
  int steps_on_stock = 0;
};

TEST_F(BareMeter, AGraphThatStockHasNeverRecordedNeedsRoom) {
  scripted_room_to_double = false;
  take_steps(200, false);
  EXPECT_EQ(steps_on_stock, 0);
  EXPECT_EQ(counters.measurement().why_not, WhyUnmeasured::kNoMemory);
}

TEST_F(BareMeter, AnUnfinishedTuningMayLoseOnce) {
  take_steps(200, true);
  EXPECT_EQ(counters.measurements.get(), 1);
  EXPECT_FALSE(meter.stands_aside());
  take_steps(400, true);
  EXPECT_TRUE(meter.stands_aside());
}

TEST_F(BareMeter, ASampleIsNoNewsToThoseWhoLearnFromChanges) {
  const tuner::Epoch before = tuner::StockSwitch::changes();
  take_steps(200, true);
  EXPECT_EQ(steps_on_stock, 8);
  EXPECT_EQ(tuner::StockSwitch::changes(), before);
}

}  // namespace
}  // namespace simmer::test
