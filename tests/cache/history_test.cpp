#include "cache/upkeep/history.h"

#include <algorithm>
#include <numeric>
#include <random>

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

/// What a bundle or a compacted file would hold.
std::vector<Record> kept(const std::vector<Record>& records) {
  Merger merger;
  for (const Record& record : records) {
    merger.add(record);
  }
  std::vector<Record> all;
  for (const History& history : std::move(merger).take_histories()) {
    all.insert(all.end(), history.records().begin(), history.records().end());
  }
  return all;
}

Record random_record(std::mt19937& random) {
  Record record = untuned_record(random() % 4 == 0 ? "a" : "b", random() % 3);
  for (const char* name : {"x", "y"}) {
    if (random() % 4 != 0) {
      record.findings.push_back({.implementation = name,
                                 .configuration = "n=" + std::to_string(random() % 2),
                                 .fingerprint = std::to_string(random() % 2),
                                 .verdict = static_cast<Verdict>(random() % 3)});
      record.winner = candidate_name(record.findings.back());
    }
  }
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
  EXPECT_THAT(merged({rejecting_record("a", 1), sample_record("a", 2)}),
              ElementsAre(rejecting_record("a", 2)));
}

TEST(Merger, RejectionSurvivesATrialThatLeftTheCandidateOut) {
  Record later = sample_record("a", 2);
  later.findings.pop_back();
  later.winner = "stock";
  const Finding inherited = merged({rejecting_record("a", 1), later}).at(0).findings.at(1);
  EXPECT_EQ(candidate_name(inherited), "padded:align=8");
  EXPECT_EQ(inherited.verdict, Verdict::kRejected);
}

TEST(Merger, NewFingerprintGetsANewChance) {
  Record repaired = sample_record("a", 2);
  repaired.findings[1].fingerprint = "f2";
  EXPECT_THAT(merged({rejecting_record("a", 1), repaired}), ElementsAre(repaired));

  repaired.findings[1].configuration = "align=16";
  repaired.winner = "padded:align=16";
  EXPECT_THAT(merged({rejecting_record("a", 1), repaired}), ElementsAre(repaired));
}

TEST(Merger, OrderAndRepetitionDoNotMatter) {
  Record same_time = sample_record("a", 5);
  same_time.findings[0].device_us = 31;
  const std::vector<Record> records = {sample_record("a", 5), same_time, sample_record("b"),
                                       rejecting_record("a", 1, "one"),
                                       rejecting_record("a", 2, "two")};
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

TEST(Merger, MergingAnyPartFirstChangesNothing) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 500; ++round) {
    std::vector<Record> records(2 + (random() % 10));
    std::ranges::generate(records, [&] { return random_record(random); });
    const std::vector<Record> expected = kept(records);
    ASSERT_EQ(merged(expected), merged(records));

    std::ranges::shuffle(records, random);
    const auto middle = records.begin() + (random() % records.size());
    std::vector<Record> parts = kept({records.begin(), middle});
    std::ranges::copy(kept({middle, records.end()}), std::back_inserter(parts));
    parts.push_back(records.front());
    ASSERT_EQ(kept(parts), expected) << "round " << round;
  }
}

TEST(Merger, ARejectionOutlastsAVisitByAnotherBuild) {
  Record other_build = sample_record("a", 2);
  other_build.findings[1].fingerprint = "f2";
  std::vector<Record> records = kept({rejecting_record("a", 1), other_build});
  records.push_back(sample_record("a", 3));
  EXPECT_THAT(merged(records), ElementsAre(rejecting_record("a", 3)));
}

TEST(History, EachBuildGetsItsOwnRecord) {
  Record upgraded = sample_record("a", 2);
  upgraded.findings[1].fingerprint = "f2";
  History history;
  EXPECT_TRUE(history.add(upgraded));
  EXPECT_TRUE(history.add(sample_record("a", 1)));
  EXPECT_FALSE(history.add(sample_record("a", 0)));
  EXPECT_FALSE(history.add(upgraded));
  const auto build = [](const char* fingerprint) {
    return [=](const Finding& finding) { return finding.fingerprint == fingerprint; };
  };
  EXPECT_EQ(history.current(build("f1")), sample_record("a", 1));
  EXPECT_EQ(history.current(build("f2")), upgraded);
  EXPECT_EQ(history.current(build("f3")), upgraded);
}

TEST(History, IsBoundedAndLosesRejectionsLast) {
  History history;
  history.add(rejecting_record("a", 0));
  for (int build = 1; build < 200; ++build) {
    Record record = sample_record("a", build);
    record.findings[1].fingerprint = std::to_string(build);
    history.add(record);
  }
  EXPECT_THAT(history.records(), SizeIs(History::kMostRecords));
  EXPECT_EQ(history.records().front().time, 199);
  EXPECT_EQ(history.records().back(), rejecting_record("a", 0));
}

TEST(SpreadSample, TakesTheNewestOfEachClassInTurn) {
  std::vector<Record> records = {sample_record("a", 5), sample_record("b", 7),
                                 sample_record("c", 6), sample_record("rare", 1)};
  records[3].class_text = "rare";
  const Record* const first = records.data();
  EXPECT_THAT(spread_sample({first, first + 1, first + 2, first + 3}, 3),
              ElementsAre(first + 1, first + 3, first + 2));
}

}  // namespace
}  // namespace simmer::cache
