#include "runtime/tuning.h"

#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>
#include <gmock/gmock.h>

namespace simmer::test {
namespace {

using at::Tensor;
using testing::HasSubstr;
using tuner::Evidence;

TEST_F(Tuning, TheFastestValidCandidateServes) {
  plant("quick", taking(0.5, right));
  plant("quicker", taking(0.25, right));
  plant("wrong", taking(0.1, [](auto& x) { return x.mul(2.01); }));
  Job job = start();
  job.train_until_idle(step(job));

  EXPECT_EQ(winner(), "quicker");
  EXPECT_NEAR(cache.records().at(0).speedup, 4, 0.01);
  EXPECT_THAT(reason_for("wrong"), HasSubstr(" > "));
  EXPECT_EQ(job.counters().rejected.get(), 1);
  EXPECT_EQ(job.counters().cases_tuned.get(), 1);
  EXPECT_GT(job.counters().calls().replaced, 0);
  EXPECT_EQ(job.counters().calls().unvalidated, 0);
}

TEST_F(Tuning, StockStaysWhenNothingBeatsItByMoreThanTheNoise) {
  plant("equal", taking(0.995, right));
  Job job = start();
  job.train_until_idle(step(job));
  EXPECT_EQ(winner(), "stock");
  EXPECT_EQ(job.counters().calls().replaced, 0);
  EXPECT_GT(job.counters().calls().served_by(Evidence::kMeasured), 0);
}

TEST_F(Tuning, AFaultThatOnlyTheJobsDataShowsIsFound) {
  plant("clamps", taking(0.1, [](auto& x) { return right(x).clamp(-100, 100); }));
  Job job = start();
  job.train_until_idle(step(job, 2000, 1000));
  EXPECT_THAT(reason_for("clamps"), HasSubstr("on the job's data"));
}

/// Too small a fault to count at once. It shows on large data, whenever `drifts` says so.
Body drifting(const std::function<bool()>& drifts) {
  return taking(0.1, [=](const Tensor& x) {
    constexpr double kThreeLastBits = 3.6e-7;
    Tensor result = right(x);
    result[7].mul_(x.max().item<double>() > 100 && drifts() ? 1 + kThreeLastBits : 1);
    return result;
  });
}

TEST_F(Tuning, ASmallFaultThatOnlySomeOfTheJobsCallsShowIsFound) {
  int live_runs = 0;
  plant("drifts", drifting([&] { return live_runs++ % 4 == 0; }));
  Job job = start();
  job.train_until_idle(step(job, 2000, 1000));
  EXPECT_THAT(reason_for("drifts"), HasSubstr("on the job's data"));
}

TEST_F(Tuning, APauseOfTheJobDoesNotClearASmallFaultOnItsData) {
  std::atomic<bool> has_drifted = false;
  plant("drifts", drifting([&] { return has_drifted = true; }));
  Job job = start();
  const auto one_step = step(job, 2000, 1000);
  job.train_until_idle([&] {
    if (!has_drifted) {
      one_step();
    }
  });

  job.train(one_step, [&] { return job.counters().cases_tuned.get() > 0; });
  EXPECT_THAT(reason_for("drifts"), HasSubstr("on the job's data"));
  EXPECT_EQ(job.counters().calls().replaced, 0);
}

TEST_F(Tuning, ASecondRunServesFromTheCacheWithoutATrial) {
  plant("quick", taking(0.5, right));
  tune_once();
  Job job = start();
  job.train_until_idle(step(job));
  EXPECT_EQ(job.counters().trials.get(), 0);
  EXPECT_EQ(job.counters().cases_from_cache.get(), 1);
  EXPECT_GT(job.counters().calls().replaced, 0);
}

TEST_F(Tuning, AChangedImplementationDoesNotInheritItsRecord) {
  plant("quick", taking(0.5, right));
  tune_once();
  registry = {};
  plant("quick", taking(0.5, [](auto& x) { return x.mul(3); }), "2");
  tune_once();
  EXPECT_EQ(winner(), "stock");
}

TEST_F(Tuning, ANewImplementationGetsItsTrial) {
  plant("quick", taking(0.5, right));
  tune_once();
  plant("newer", taking(0.25, right));
  tune_once();
  EXPECT_EQ(winner(), "newer");
}

TEST_F(Tuning, ANewCaseOfATrustedClassIsPredictedAtOnceAndThenValidated) {
  plant("quick", taking(0.5, right));
  Job job = start();
  job.train_until_idle(step(job));
  const std::int64_t replaced = job.counters().calls().replaced;
  step(job, 3000)();
  EXPECT_EQ(job.counters().calls().replaced, replaced + 1);
  EXPECT_EQ(job.counters().calls().served_by(Evidence::kPredicted), 1);
  EXPECT_EQ(job.counters().calls().unvalidated, 1);

  job.train_until_idle(step(job, 3000));
  const std::int64_t unvalidated = job.counters().calls().unvalidated;
  step(job, 3000)();
  EXPECT_EQ(job.counters().calls().unvalidated, unvalidated);
}

TEST_F(Tuning, WithoutPredictionANewCaseWaitsForItsValidation) {
  plant("quick", taking(0.5, right));
  Job job = start({.predict = false});
  job.train_until_idle(step(job));
  job.train_until_idle(step(job, 3000));
  EXPECT_EQ(job.counters().cases_tuned.get(), 2);
  EXPECT_EQ(job.counters().calls().unvalidated, 0);
}

TEST_F(Tuning, AFailedPredictionCostsItsClassTheTrust) {
  plant("even", taking(0.5, [](auto& x) { return x.mul(x.numel() % 2 == 0 ? 2 : 3); }));
  Job job = start();
  job.train_until_idle(step(job));
  Operands odd;
  odd.inputs = {at::randn({2001})};
  job.train([&] { job.call(op, odd); }, [&] { return job.counters().rejected.get() > 0; });

  const std::int64_t replaced = job.counters().calls().replaced;
  step(job, 2001)();
  step(job, 4000)();
  EXPECT_EQ(job.counters().calls().replaced, replaced);
}

TEST_F(Tuning, StockServesWhenAWinnerCannotGetItsMemory) {
  std::atomic<bool> is_full = false;
  plant("hungry", taking(0.5, [&](auto& x) {
          TORCH_CHECK_WITH(OutOfMemoryError, !is_full, "out of memory");
          return right(x);
        }));
  Job job = start();
  job.train_until_idle(step(job));
  const std::int64_t replaced = job.counters().calls().replaced;
  EXPECT_GT(replaced, 0);
  is_full = true;
  step(job)();
  EXPECT_EQ(job.counters().calls().replaced, replaced);
}

TEST_F(Tuning, ACaseThatDoesNotFitIsTunedOnASmallerOne) {
  const auto job_thread = std::this_thread::get_id();
  plant("hungry", taking(0.5, [&](auto& x) {
          TORCH_CHECK_WITH(OutOfMemoryError,
                           std::this_thread::get_id() == job_thread || x.numel() < 5000, "full");
          return right(x);
        }));
  Job job = start();
  job.train_until_idle(step(job, 40000));
  EXPECT_EQ(cache.records().at(0).case_text, "f32[40000]");
  EXPECT_GT(job.counters().calls().replaced, 0);
}

TEST_F(Tuning, AWinnerThatLosesInTheJobIsDemoted) {
  const auto job_thread = std::this_thread::get_id();
  plant("flatters", [&](const Call& call, Memory& memory) {
    return taking(std::this_thread::get_id() == job_thread ? 1.5 : 0.5, right)(call, memory);
  });
  Job job = start({.budget_percent = 100, .first_review_us = 1});
  job.train(step(job), [&] { return job.counters().demoted.get() > 0; });
  job.train_until_idle(step(job));
  const double before = scripted_clock_us;
  step(job)();
  EXPECT_EQ(scripted_clock_us - before, kStockUs);
  EXPECT_EQ(winner(), "stock");
  EXPECT_EQ(cache.records().at(0).findings.at(1).device_us, 1.5 * kStockUs);
}

TEST_F(Tuning, AWinnerThatSkipsWorkIsComparedWithStockOnTheJobsData) {
  const auto job_thread = std::this_thread::get_id();
  const auto restore = c10::make_scope_exit([] { scripted_slowdown = 1; });
  const auto body = [&](const Call& call, Memory& memory) {
    const bool is_live = std::this_thread::get_id() == job_thread;
    if (is_live) {
      scripted_slowdown = 0.3;  // as if live readings lacked a backward pass
    }
    return taking(is_live ? 1.5 : 0.5, right)(call, memory);
  };
  const Implementation::Traits traits{.name = "skips", .device = c10::kCPU, .skips_work = true};
  registry.add(op, std::make_shared<Planted>(traits, body));
  Job job = start({.budget_percent = 100, .first_review_us = 1});
  job.train(step(job), [&] { return job.counters().demoted.get() > 0; });
  job.train_until_idle(step(job));
  EXPECT_EQ(winner(), "stock");
}

TEST_F(Tuning, TheModelLearnsFromLiveTimings) {
  const auto job_thread = std::this_thread::get_id();
  plant("flatters", [&](const Call& call, Memory& memory) {
    return taking(std::this_thread::get_id() == job_thread ? 0.9 : 0.3, right)(call, memory);
  });
  Job job = start({.budget_percent = 100, .first_review_us = 1});
  job.train(step(job), [&] { return job.counters().reviews.get() > 1; });
  const cache::Record next = job.tuner().tune_now(Case::parse(op, c10::kCPU, "f32[2001]"));
  EXPECT_GT(next.findings.at(1).predicted_us, 0.4 * kStockUs);
}

TEST_F(Tuning, AWinnerStaysIfTheJobSlowsStockAsMuch) {
  plant("quick", taking(0.5, right));
  Job job = start({.budget_percent = 100, .first_review_us = 1});
  scripted_slowdown = 3;
  job.train(step(job), [&] { return job.counters().reviews.get() > 1; });
  scripted_slowdown = 1;
  EXPECT_EQ(job.counters().demoted.get(), 0);
  EXPECT_EQ(winner(), "quick");
}

TEST_F(Tuning, AFaultThatOnlyLateDataShowsIsFound) {
  plant("clamps", taking(0.1, [](auto& x) { return right(x).clamp(-100, 100); }));
  Job job = start({.budget_percent = 100, .first_review_us = tuner::kSecond});
  job.train(step(job), [&] { return job.counters().cases_tuned.get() > 0; });
  EXPECT_EQ(winner(), "clamps");
  Operands outliers;
  outliers.inputs = {at::randn({2000}).mul(1000)};
  job.train([&] { job.call(op, outliers); }, [&] { return job.counters().rejected.get() > 0; });
  job.train_until_idle(step(job, 2000, 1000));
  EXPECT_EQ(winner(), "stock");
}

TEST_F(Tuning, FrozenServesFromItsFirstCallAndTriesNothing) {
  plant("quick", taking(0.5, right));
  tune_once();
  Job job = start({.mode = tuner::Mode::kFrozen});
  step(job)();
  EXPECT_EQ(job.counters().calls().replaced, 1);
  job.train_until_idle(step(job, 3000));
  EXPECT_EQ(job.counters().trials.get(), 0);
}

TEST_F(Tuning, ExactLeavesOutWhatIsOnlyClose) {
  plant("close", taking(0.25, right));
  tune_once();
  registry.add(op, std::make_shared<Planted>(Implementation::Traits{"exact", c10::kCPU, true},
                                             taking(0.5, right)));
  Job job = start({.exact = true, .budget_percent = 100});
  job.train_until_idle(step(job));
  const auto records = cache.records();
  const auto exact = std::ranges::find(records, "f32[2000] exact", &cache::Record::case_text);
  ASSERT_NE(exact, records.end());
  EXPECT_EQ(exact->winner, "exact");
}

auto deterministic_algorithms() {
  at::globalContext().setDeterministicAlgorithms(true, false);
  return c10::make_scope_exit([] { at::globalContext().setDeterministicAlgorithms(false, false); });
}

TEST_F(Tuning, ADeterministicJobTakesAnInexactWinnerOnlyIfItIsFrozen) {
  plant("close", taking(0.25, right));
  tune_once();
  const auto scope = deterministic_algorithms();
  {
    Job job = start();
    job.train_until_idle(step(job));
    EXPECT_EQ(job.counters().calls().replaced, 0);
  }
  Job frozen = start({.mode = tuner::Mode::kFrozen});
  step(frozen)();
  step(frozen, 3000)();
  EXPECT_EQ(frozen.counters().calls().replaced, 1);
}

/// Like a backend of attention, it is not deterministic. Nor is stock, from this size on.
struct Unordered final : Planted {
  static constexpr std::int64_t kSizeOfUnorderedStock = 2000;

  explicit Unordered(Body body)
      : Planted({.name = "unordered", .device = c10::kCPU, .deterministic = false},
                std::move(body)) {}
  bool is_as_repeatable_as_stock(const Case& c) const override {
    return c.inputs[0].numel() >= kSizeOfUnorderedStock;
  }
};

TEST_F(Tuning, AFrozenJobTakesWhatVariesOnlyWhereStockDoes) {
  registry.add(op, std::make_shared<Unordered>(taking(0.25, right)));
  tune_once();
  const auto replaced_calls = [&](std::int64_t size) {
    Job frozen = start({.mode = tuner::Mode::kFrozen});
    step(frozen, size)();
    return frozen.counters().calls().replaced;
  };
  EXPECT_EQ(replaced_calls(2000), 1);
  EXPECT_EQ(replaced_calls(2002), 1);
  EXPECT_EQ(replaced_calls(1998), 0);
  const auto scope = deterministic_algorithms();
  EXPECT_EQ(replaced_calls(2000), 0);
}

TEST_F(Tuning, ADeterministicJobTakesAnExactWinnerWithoutATrial) {
  registry.add(op, std::make_shared<Planted>(Implementation::Traits{"exact", c10::kCPU, true},
                                             taking(0.5, right)));
  tune_once();
  const auto scope = deterministic_algorithms();
  Job job = start();
  job.train(step(job), [&] { return job.counters().calls().replaced > 0; });
  EXPECT_EQ(job.counters().trials.get(), 0);
}

TEST_F(Tuning, APauseEndsTheTrialInFlightAndPutsItBack) {
  std::atomic<int> launches = 0;
  plant("quick", taking(0.5, [&](auto& x) {
          ++launches;
          return right(x);
        }));
  Job job = start();
  const auto one_step = step(job);
  // Without further calls the trial gets no slot, so it cannot end by itself.
  while (job.counters().trials.get() == 0) {
    job.take_step(one_step);
  }
  job.tuner().pause();
  const int before = launches;
  int steps = 0;
  job.train(one_step, [&] { return ++steps > 200; });
  EXPECT_EQ(launches, before);
  EXPECT_FALSE(job.tuner().is_idle());

  job.tuner().resume();
  job.train_until_idle(one_step);
  EXPECT_EQ(winner(), "quick");
}

TEST_F(Tuning, ForcingNeedsNoTrial) {
  plant("quick", taking(0.5, right));
  plant("slow", taking(2, right));
  Job job = start({.forced = {{"doubling", "slow"}}});
  const double before = scripted_clock_us;
  step(job)();
  EXPECT_EQ(scripted_clock_us - before, 2 * kStockUs);
  job.train_until_idle(step(job));
  EXPECT_EQ(job.counters().trials.get(), 0);
}

TEST_F(Tuning, ARecordTellsWhatWasExpectedAndHowOftenTheCaseIsCalled) {
  plant("quick", taking(0.5, right));
  Job job = start();
  job.train_until_idle(step(job, 1000));
  job.train_until_idle(step(job, 2000));
  const auto records = cache.records();
  EXPECT_EQ(records.at(0).findings.at(1).predicted_us, 0);
  EXPECT_NEAR(records.at(1).findings.at(1).predicted_us, kStockUs / 2, kStockUs / 5);
  EXPECT_GT(records.at(1).calls_per_second, 0);
}

TEST_F(Tuning, EvenOneCallLeavesItsCaseInTheCache) {
  plant("quick", taking(0.5, right));
  Job job = start();
  step(job)();
  job.train_until_idle([] {});
  EXPECT_THAT(cache.records(), testing::IsEmpty());
  const auto met = cache::Store(cache.locations(), [](const auto&) {}).load_with_untuned();
  EXPECT_EQ(met.at(0).case_text, "f32[2000]");
}

TEST_F(Tuning, ACaseThatArrivesWhileTheCacheLoadsIsTooYoungToJudge) {
  plant("quick", taking(0.5, right));
  Job job = start();
  step(job)();
  job.await_worker();
  EXPECT_FALSE(job.tuner().is_idle());
  job.time.advance(2 * tuner::kSecond);
  EXPECT_TRUE(job.tuner().is_idle());
}

TEST_F(Tuning, ACaseIsTunedOnRequestWithoutAJobOrABudget) {
  plant("quick", taking(0.5, right));
  plant("wrong", taking(0.1, [](auto& x) { return x.mul(2.01); }));
  Job job = start({.budget_percent = 0});
  for (const char* text : {"f32[1000]", "f32[2000]", "f32[3000]"}) {
    EXPECT_EQ(job.tuner().tune_now(Case::parse(op, c10::kCPU, text)).winner, "quick");
  }
  EXPECT_EQ(cache.records().size(), 3);
  step(job)();
  EXPECT_EQ(job.counters().calls().replaced, 1);
}

TEST_F(Tuning, AWaitingCallerOutlastsASlotThatRunsLate) {
  Job job = start();
  plant("late", taking(0.5, [&](auto& x) {
          job.time.advance(100 * tuner::kMillisecond);
          job.time.yield_to_other([] { return false; });  // one with a job's patience leaves now
          return right(x);
        }));
  EXPECT_EQ(job.tuner().tune_now(Case::parse(op, c10::kCPU, "f32[2000]")).op, op.name());
}

TEST_F(Tuning, ARequestGetsItsOwnErrorAndNoneIsTakenAfterTheStop) {
  Job job = start();
  const auto request = [&] {
    job.tuner().run_now(c10::kCPU, [](auto&, auto&) { throw std::domain_error("its own"); });
  };
  EXPECT_THROW(request(), std::domain_error);
  job.tuner().stop();
  EXPECT_THROW(request(), tuner::Interrupted);
}

TEST_F(Tuning, SettlingTunesWhatIsPendingOutsideTheBudget) {
  plant("quick", taking(0.5, right));
  Job job = start({.predict = false, .budget_percent = 0});
  step(job, 1000)();
  step(job, 2000)();
  EXPECT_TRUE(job.tuner().settle(job.cases(), job.time.now_us() + (60 * tuner::kSecond)));
  EXPECT_EQ(job.counters().trials.get(), 2);
  EXPECT_EQ(job.counters().cases_tuned.get(), 2);
  EXPECT_EQ(job.counters().spent_ns.get(), 0);
  EXPECT_TRUE(job.tuner().is_idle());
}

TEST_F(Tuning, AFileSystemThatHangsDelaysTheEndByHalfASecond) {
  struct Hanging final : cache::FileSystem {
    void create(const std::filesystem::path& file) override {
      for (has_hung = true; !is_back;) {
        time->sleep_us(0);
      }
      FileSystem::create(file);
    }

    ScriptedClock* time = nullptr;
    std::atomic<bool> has_hung = false;
    std::atomic<bool> is_back = false;
  };
  plant("quick", taking(0.5, right));
  auto files = std::make_shared<Hanging>();
  Job job(registry, cache.locations(), {}, ScriptedCpu::make, [&](auto) { return files; });
  files->time = &job.time;
  job.train(step(job), [&] { return files->has_hung.load(); });
  const double before = job.time.now_us();
  job.tuner().stop();
  EXPECT_EQ(job.time.now_us() - before, tuner::kSecond / 2);
  files->is_back = true;
}

TEST_F(Tuning, WithoutBudgetOrWinningsTrialsEndWithTheCredit) {
  plant("slow", taking(2, right));
  Job job = start({.budget_percent = 0});
  const double until = job.time.now_us() + (3 * tuner::kSecond);
  job.train(
      [&] {
        step(job, 1000)();
        step(job, 2000)();
      },
      [&] { return job.counters().cases_tuned.get() > 0 && job.time.now_us() > until; });
  // The first trial shows that a second would cost more than is left.
  EXPECT_EQ(job.counters().cases_tuned.get(), 1);
}

}  // namespace
}  // namespace simmer::test
