#include "cache/merger.h"

#include <algorithm>
#include <numeric>

#include "fixture.h"

namespace simmer::cache {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

std::vector<Record> merged(const std::vector<Record>& records) {
  Merger merger;
  for (const Record& record : records) {
    merger.add(record);
  }
  return std::move(merger).take_records();
}

Record rejecting_record(std::int64_t time, const std::string& reason = "wrong") {
  Record record = sample_record("a", time);
  record.findings[1].verdict = Verdict::kRejected;
  record.findings[1].reason = reason;
  record.winner = "stock";
  record.speedup = 1;
  return record;
}

TEST(Merger, NewestRecordWins) {
  EXPECT_THAT(merged({sample_record("a", 2), sample_record("a", 3), sample_record("a", 1)}),
              ElementsAre(sample_record("a", 3)));
}

TEST(Merger, EveryPartOfTheKeySeparatesRecords) {
  std::vector<Record> records(7, sample_record("a"));
  records[1].gpu.name = "NVIDIA H100";
  records[2].gpu.capability = 80;
  records[3].gpu.processors = 114;
  records[4].torch = "2.12.0";
  records[5].op = "bmm";
  records[6].case_text = "b";
  EXPECT_THAT(merged(records), SizeIs(7));
}

TEST(Merger, OlderRejectionOutranksANewerPassAndStockWins) {
  EXPECT_THAT(merged({rejecting_record(1), sample_record("a", 2)}),
              ElementsAre(rejecting_record(2)));
}

TEST(Merger, RejectionSurvivesATrialThatLeftTheCandidateOut) {
  Record later = sample_record("a", 2);
  later.findings.pop_back();
  later.winner = "stock";
  const Finding inherited = merged({rejecting_record(1), later}).at(0).findings.at(1);
  EXPECT_EQ(candidate_name(inherited), "padded:align=8");
  EXPECT_EQ(inherited.verdict, Verdict::kRejected);
}

TEST(Merger, NewFingerprintGetsANewChance) {
  Record repaired = sample_record("a", 2);
  repaired.findings[1].fingerprint = "f2";
  EXPECT_THAT(merged({rejecting_record(1), repaired}), ElementsAre(repaired));

  repaired.findings[1].configuration = "align=16";
  repaired.winner = "padded:align=16";
  EXPECT_THAT(merged({rejecting_record(1), repaired}), ElementsAre(repaired));
}

TEST(Merger, OrderAndRepetitionDoNotMatter) {
  Record same_time = sample_record("a", 5);
  same_time.findings[0].device_us = 31;
  const std::vector<Record> records = {sample_record("a", 5), same_time, sample_record("b"),
                                       rejecting_record(1, "one"), rejecting_record(2, "two")};
  std::vector<std::size_t> order(records.size());
  std::iota(order.begin(), order.end(), 0);
  while (std::ranges::next_permutation(order).found) {
    std::vector<Record> shuffled = {records[order.back()]};
    for (const std::size_t index : order) {
      shuffled.push_back(records[index]);
    }
    ASSERT_EQ(merged(shuffled), merged(records));
  }
}

}  // namespace
}  // namespace simmer::cache
