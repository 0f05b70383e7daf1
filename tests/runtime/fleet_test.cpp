// Jobs that meet other processes' records: in a bundle, or as they arrive in a shared folder.

#include <ATen/ops/randn.h>
#include <gmock/gmock.h>
#include <torch/version.h>

#include "runtime/tuning.h"
#include "tuner/history/record_status.h"

namespace simmer::test {
namespace {

using cache::Record;
using cache::Verdict;
using testing::HasSubstr;
using Kind = tuner::RecordStatus::Kind;

class Fleet : public testing::Test {
 protected:
  Fleet() { plant("quick"); }

  void plant(const std::string& name, const std::string& fingerprint = "1") {
    registry.add(op, std::make_shared<Planted>(Implementation::Traits{name, c10::kCPU},
                                               taking(0.5, right), fingerprint));
  }

  /// Another rank's, on which "quick" passed and won.
  static Record won(std::int64_t size = 2000, std::int64_t time = 1) {
    return {.gpu = ScriptedCpu().identity(),
            .torch = TORCH_VERSION,
            .op = "doubling",
            .case_text = "f32[" + std::to_string(size) + "]",
            .class_text = "any",
            .findings = {{"stock", "", "", Verdict::kPassed, "", kStockUs},
                         {"quick", "", "1", Verdict::kPassed, "", kStockUs / 2}},
            .winner = "quick",
            .speedup = 2,
            .time = time};
  }

  static Record lost(std::int64_t size, Verdict verdict, std::int64_t time = 1) {
    Record record = won(size, time);
    record.findings[1].verdict = verdict;
    record.winner = "stock";
    return record;
  }

  void store(const Record& record) { other_rank.append(record); }

  Job start(tuner::Settings settings) { return {registry, cache.locations(), std::move(settings)}; }

  /// Whether another implementation than stock served.
  bool call(Job& job, std::int64_t size = 2000) {
    const std::int64_t before = job.counters().calls().replaced;
    Operands operands;
    operands.inputs = {at::randn({size})};
    job.call(op, operands);
    return job.counters().calls().replaced > before;
  }

  bool frozen_job_replaces(std::int64_t size) {
    Job job = start({.mode = tuner::Mode::kFrozen});
    return call(job, size);
  }

  tuner::RecordStatus status(const Record& record) const {
    const cache::Gpu gpu = ScriptedCpu().identity();
    return tuner::status_of(record, registry, {&gpu, 1});
  }

  Doubling op;
  Registry registry;
  TemporaryCache cache;
  cache::Store other_rank{cache.locations(), [](const std::string& why) { ADD_FAILURE() << why; }};
};

TEST_F(Fleet, ARecordServesItsCaseAndEarnsItsClassTheTrust) {
  store(won());
  EXPECT_TRUE(frozen_job_replaces(2000));
  EXPECT_TRUE(frozen_job_replaces(3000));
}

TEST_F(Fleet, AnotherGpuTorchOrFingerprintNeitherServesNorEarnsTrust) {
  std::vector<Record> records(3, won());
  records[0].gpu.processors = 2;
  records[1].torch = "1.0.0";
  records[2].findings[1].fingerprint = "0";
  for (const Record& record : records) {
    store(record);
  }
  EXPECT_FALSE(frozen_job_replaces(2000));
  EXPECT_FALSE(frozen_job_replaces(3000));
}

TEST_F(Fleet, TimingsFromElsewhereInformTheModel) {
  const Case c = Case::parse(op, c10::kCPU, "f32[2000]");
  const std::string class_text = "any";
  const auto optimistic_ratio = [&] {
    tuner::DeviceState device(ScriptedCpu::make(c10::kCPU), registry);
    tuner::Storage storage(
        cache.locations(), [](auto& why) { ADD_FAILURE() << why; }, patient_file_system);
    device.load(storage, false);
    EXPECT_FALSE(device.predictor().knows({c, class_text}));
    return device.predictor().optimistic_ratio({c, class_text},
                                               {registry.implementations(op).front()}, 1);
  };
  const double unadvised = optimistic_ratio();
  Record slow = lost(2000, Verdict::kTimed);
  slow.torch = "1.0.0";
  slow.findings[1].device_us = 3 * kStockUs;
  store(slow);
  EXPECT_GT(optimistic_ratio(), unadvised);
}

TEST_F(Fleet, ANewerBuildsRecordDoesNotHideThisBuilds) {
  Record upgraded = won(2000, 2);
  upgraded.findings[1].fingerprint = "2";
  store(won());
  store(upgraded);
  Job job = start({.mode = tuner::Mode::kFrozen, .predict = false});
  EXPECT_TRUE(call(job));
}

TEST_F(Fleet, OneOldRejectionAmongThousandsOfPassesStillCostsTheTrust) {
  store(lost(1, Verdict::kRejected));
  for (int size = 2; size < 4200; ++size) {
    store(won(size, size));
  }
  EXPECT_TRUE(frozen_job_replaces(2));
  EXPECT_FALSE(frozen_job_replaces(9000));
}

TEST_F(Fleet, ATrialOutranksARecordFromTheFuture) {
  Record incomplete = lost(2000, Verdict::kTimed, std::int64_t{1} << 60);
  incomplete.findings[0].device_us = 0;
  store(incomplete);
  Job job = start({.budget_percent = 100});
  job.train_until_idle([&] { call(job); });
  EXPECT_EQ(cache.records().at(0).winner, "quick");
}

TEST_F(Fleet, ARankWithoutBudgetPicksUpAnothersWinner) {
  store(lost(7, Verdict::kTimed));  // so that the model knows that a trial would take seconds
  Job job = start({.predict = false, .budget_percent = 0});
  int steps = 0;
  job.train([&] { EXPECT_FALSE(call(job)); }, [&] { return ++steps > 200; });
  store(won());
  job.train([] {}, [&] { return call(job); });
  EXPECT_EQ(job.counters().cases_tuned.get(), 0);
}

TEST_F(Fleet, AnotherRanksRejectionWithdrawsAWinner) {
  store(won());
  Job job = start({.budget_percent = 100, .first_review_us = 0});
  job.train([] {}, [&] { return call(job); });
  store(lost(2000, Verdict::kRejected));
  job.train([] {}, [&] { return !call(job); });
}

TEST_F(Fleet, OnlyARejectionUnseatsAStoredWinner) {
  tuner::RecordIndex index(registry);
  index.add_stored(won());
  EXPECT_FALSE(index.add_shared(op, lost(2000, Verdict::kPassed, 2)));
  EXPECT_TRUE(index.find(op, "f32[2000]").value_or(tuner::ResolvedRecord{}).is_stored);

  EXPECT_TRUE(index.add_shared(op, won(3000)));
  EXPECT_TRUE(index.add_shared(op, lost(2000, Verdict::kRejected)));
  for (const char* text : {"f32[2000]", "f32[3000]"}) {
    EXPECT_FALSE(index.find(op, text).value_or(tuner::ResolvedRecord{.is_stored = true}).is_stored);
  }
}

TEST_F(Fleet, AFrozenJobWithABundleReadsNothingElse) {
  const std::filesystem::path bundle = cache.locations().writable / "bundle";
  cache::Store({bundle}, [](const std::string& why) { ADD_FAILURE() << why; }).append(won(1000));
  store(won(2000));
  Job job(registry, cache::frozen({cache.locations().writable, {bundle}}),
          {.mode = tuner::Mode::kFrozen, .predict = false});
  EXPECT_TRUE(call(job, 1000));
  EXPECT_FALSE(call(job, 2000));
}

TEST_F(Fleet, AFrozenJobWhoseBundleHasGoneStops) {
  Job job(registry, {.read_only = {cache.locations().writable / "gone"}},
          {.mode = tuner::Mode::kFrozen});
  EXPECT_THROW(call(job), tuner::Unrepeatable);
}

TEST_F(Fleet, ABundleThatWasReadAtTheStartIsNotReadAgain) {
  const std::filesystem::path bundle = cache.locations().writable;
  store(won());
  Job job(registry, {.read_only = {bundle}}, {.mode = tuner::Mode::kFrozen, .predict = false});
  EXPECT_EQ(job.tuner().read_bundle(), std::nullopt);
  std::filesystem::remove_all(bundle);
  EXPECT_TRUE(call(job));

  Job late(registry, {.read_only = {bundle}}, {.mode = tuner::Mode::kFrozen});
  EXPECT_THAT(late.tuner().read_bundle(), testing::Optional(HasSubstr("cannot read")));
}

TEST_F(Fleet, AStatusNamesTheFirstObstacle) {
  const auto obstacle = [&](const std::function<void(Record&)>& edit) {
    Record record = won();
    edit(record);
    return status(record).kind;
  };
  EXPECT_EQ(obstacle([](Record&) {}), Kind::kUsable);
  EXPECT_EQ(obstacle([](Record& r) { r.gpu.name = r.torch = "other"; }), Kind::kOtherGpu);
  EXPECT_EQ(obstacle([](Record& r) { r.torch = r.op = "other"; }), Kind::kOtherTorch);
  EXPECT_EQ(obstacle([](Record& r) { r.op = "other"; }), Kind::kUnknownOp);
  EXPECT_EQ(obstacle([](Record& r) { r.case_text = "f32[1] f32[1]"; }), Kind::kBadCase);
  EXPECT_EQ(obstacle([](Record& r) { r.findings.clear(); }), Kind::kUntuned);
  EXPECT_EQ(obstacle([](Record& r) { r.findings[1].verdict = Verdict::kTimed; }), Kind::kChanged);
}

TEST_F(Fleet, AnUpgradeCostsOnlyTheRecordsThatItTouches) {
  EXPECT_TRUE(status(won()).is_final);
  plant("rival");
  EXPECT_TRUE(status(won()).is_usable());
  EXPECT_FALSE(status(won()).is_final);
  EXPECT_THAT(status(lost(2000, Verdict::kTimed)).why, HasSubstr("rival has not been tried"));
  plant("quick", "2");
  EXPECT_THAT(status(won()).why, HasSubstr("quick has changed from '1' to '2'"));
}

}  // namespace
}  // namespace simmer::test
