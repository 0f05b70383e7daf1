#include "runtime/summary.h"

#include <gmock/gmock.h>

#include "runtime/tuning.h"

namespace simmer::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Summary : public Tuning {
 protected:
  static std::string of(Job& job) {
    return runtime::summary_of(job.counters(), job.tuner().totals());
  }

  /// The summary after a few calls, too few for a trial.
  std::string of_short_job(tuner::Settings settings) {
    Job job = start(std::move(settings));
    step(job)();
    job.train_until_idle([] {});
    return of(job);
  }
};

TEST_F(Summary, AddsUpEachOpAndNamesWhatWasRejected) {
  plant("quick", taking(0.25, right));
  plant("wrong", taking(0.1, [](auto& x) { return x.mul(2.01); }));
  Job job = start();
  job.train_until_idle(step(job));

  const auto calls = job.counters().calls();
  const auto doubling = job.tuner().totals().ops.at("doubling");
  EXPECT_EQ(doubling.replaced_calls, calls.replaced);
  EXPECT_EQ(doubling.saved_ns_by_implementation.at("quick"), calls.saved_ns);
  EXPECT_NEAR(calls.saved_ns / 1e3 / calls.replaced, 0.75 * kStockUs, 1);
  EXPECT_THAT(of(job), HasSubstr("doubling  " + std::to_string(calls.replaced) + " of " +
                                 std::to_string(doubling.calls) + " calls by quick"));
  EXPECT_THAT(of(job), HasSubstr("rejected 1 candidate:\n  wrong for doubling: "));
  EXPECT_THAT(of(job), Not(HasSubstr("stayed on stock")));
}

TEST_F(Summary, ACheaperLaunchIsNotCountedAsTheDevicesTime) {
  plant("quick", taking(0.5, right));
  tune_once();
  cache::Record record = cache.records().at(0);
  record.findings.at(0).host_us = 10 * kStockUs;
  record.speedup = 20;
  ++record.time;
  cache::Store(cache.locations(), [](auto& text) { ADD_FAILURE() << text; }).append(record);

  Job job = start({.mode = tuner::Mode::kFrozen});
  step(job)();
  EXPECT_NEAR(job.counters().calls().saved_ns / 1e3, 0.5 * kStockUs, 1);
}

TEST_F(Summary, SaysThatStockWon) {
  plant("slow", taking(2, right));
  Job job = start();
  job.train_until_idle(step(job));
  EXPECT_THAT(of(job), HasSubstr("stock served every call"));
  EXPECT_THAT(of(job), HasSubstr("1 case of doubling: no valid candidate was faster"));
}

TEST_F(Summary, SaysWhyACaseHadNoTrial) {
  EXPECT_THAT(of_short_job({}), HasSubstr("no implementation suits"));
  plant("quick", taking(0.5, right));
  EXPECT_THAT(of_short_job({}), HasSubstr("too seldom"));
  EXPECT_THAT(of_short_job({.mode = tuner::Mode::kFrozen}), HasSubstr("frozen"));
  EXPECT_THAT(of_short_job({.exact = true}), HasSubstr("stock's bits"));
  EXPECT_THAT(of_short_job({.forced = {{"doubling", "stock"}}}), HasSubstr("SIMMER_FORCE"));
}

TEST_F(Summary, CountsCasesThatTheMemoHasDropped) {
  constexpr int kCases = 50;
  Job job = start();
  {
    runtime::SharedMemo memo(4);
    runtime::CallRouter router(job.tuner(), memo);
    for (int size = 1; size <= kCases; ++size) {
      Operands operands;
      operands.inputs = {at::randn({size})};
      Outputs outputs;
      router.serve(op, operands.call(), outputs);
    }
  }
  EXPECT_EQ(job.tuner().totals().ops.at("doubling").calls, kCases);
  EXPECT_THAT(of(job), HasSubstr("50 cases of doubling"));
}

TEST(SummaryText, StaysShortWithManyOps) {
  tuner::Counters counters;
  counters.lend_call_counts()->replaced.add();
  tuner::Totals totals{.uses_gpu = true};
  for (int i = 10; i < 50; ++i) {
    const std::string name = "op" + std::to_string(i);
    totals.ops[name] = {2, 1, {{"ours", i * 1'000'000}}};
    totals.on_stock[tuner::StockReason::kSeldom].calls_by_op[name] = i;
  }
  const std::string text = runtime::summary_of(counters, totals);
  EXPECT_THAT(text, HasSubstr("of the GPU's time"));
  EXPECT_THAT(text, HasSubstr(":\n     49 ms  op49  1 of 2 calls by ours\n"));
  EXPECT_THAT(text, HasSubstr("\n    816 ms  op41, op40, op39 and 29 more\n"));
  EXPECT_LT(std::ranges::count(text, '\n'), 20);
}

}  // namespace
}  // namespace simmer::test
