#include <sys/stat.h>

#include <limits>

#include "cache/format/line.h"
#include "cache/format/record_json.h"
#include "fixture.h"

namespace simmer::cache {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using StoreTest = CacheTest;

TEST(Checksum, IsTheStandardCrc32) {
  EXPECT_EQ(checksum("123456789"), "cbf43926");
  EXPECT_EQ(checksum("The quick brown fox jumps over the lazy dog"), "414fa339");
}

TEST_F(StoreTest, ReturnsWhatAnotherStoreAppended) {
  Record record = sample_record("quotes \" and\nlines {\"format\":1");
  record.findings.push_back(
      {.implementation = "bad", .verdict = Verdict::kRejected, .reason = "≠"});
  Store writer = open();
  writer.append(record);
  EXPECT_THAT(open().load(), ElementsAre(record));
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(StoreTest, KeepsForecastsErrorsAndCallRates) {
  Record record = sample_record("a");
  record.calls_per_second = 12.5;
  record.flops = 2e12;
  record.bytes = 4096;
  record.floor_us = 8;
  record.findings[1].predicted_us = 11;
  record.findings[1].error_to_limit = 0.25;
  open().append(record);
  EXPECT_THAT(open().load(), ElementsAre(record));
}

TEST_F(StoreTest, AnUntunedCaseIsKeptApartAndNeverOutranksATunedOne) {
  Store store = open();
  store.append(sample_record("a", 1));
  store.append(untuned_record("a", 2));
  store.append(untuned_record("b", 2));
  EXPECT_THAT(store.load(), ElementsAre(sample_record("a", 1)));
  EXPECT_THAT(store.load_with_untuned(),
              ElementsAre(sample_record("a", 1), untuned_record("b", 2)));
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(StoreTest, CreatesItsFolderOnlyToWrite) {
  const std::filesystem::path nested = folder_ / "not" / "yet";
  Store store = open({.writable = nested});
  EXPECT_THAT(store.load(), IsEmpty());
  EXPECT_FALSE(std::filesystem::exists(nested));
  store.append(sample_record("a"));
  EXPECT_THAT(store.load(), ElementsAre(sample_record("a")));
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(StoreTest, WritesNothingWithoutAWritableLocation) {
  open({.read_only = {folder_}}).append(sample_record("a"));
  EXPECT_TRUE(std::filesystem::is_empty(folder_));
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(StoreTest, LayersReadOnlyFoldersAndFiles) {
  open({.writable = folder_ / "shipped"}).append(sample_record("a"));
  write_file("any.name", encode_line(sample_record("b")));
  Store store =
      open({.writable = folder_ / "own", .read_only = {folder_ / "shipped", folder_ / "any.name"}});
  store.append(sample_record("c"));
  EXPECT_THAT(store.load(),
              ElementsAre(sample_record("a"), sample_record("b"), sample_record("c")));
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(StoreTest, NamesAMissingReadOnlyLocation) {
  open({.read_only = {folder_ / "typo"}}).load();
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("typo (No such file")));
}

TEST_F(StoreTest, LeavesOtherFilesAndPipesAlone) {
  write_file("README", "not a record\n");
  ASSERT_EQ(::mkfifo((folder_ / "pipe.jsonl").c_str(), 0600), 0);
  EXPECT_THAT(stored_cases(), IsEmpty());
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(StoreTest, KeepsARejectionWithBadReadingsAndAnUnrulyReason) {
  Record record = sample_record("a");
  record.findings.push_back({.implementation = "bad",
                             .verdict = Verdict::kRejected,
                             .reason = std::string(2 * kMaxLineBytes, '\xff'),
                             .device_us = std::numeric_limits<double>::quiet_NaN(),
                             .host_us = -1});
  open().append(record);
  const Finding stored = open().load().at(0).findings.back();
  EXPECT_EQ(stored.verdict, Verdict::kRejected);
  EXPECT_EQ(stored.device_us, 0);
  EXPECT_EQ(stored.host_us, 0);
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST(Rounding, ShortensReadingsButNotCounts) {
  Record record = sample_record("a");
  record.speedup = 123456.789;
  record.flops = 123456789;
  round_readings(record);
  EXPECT_EQ(record.findings[1].host_us, 0.33333);
  EXPECT_EQ(record.speedup, 123460);
  EXPECT_EQ(record.flops, 123456789);
}

TEST_F(StoreTest, StoresNoPath) {
  open().append(rejecting_record("a", 1, "1 / 2 and/or 3 at \"/home/me/a.cpp\":7, see /tmp/log"));
  EXPECT_EQ(open().load().at(0).findings[1].reason, "1 / 2 and/or 3 at \"<path>\":7, see <path>");
}

TEST_F(StoreTest, AFrozenFolderIsReadButNeedNotExist) {
  EXPECT_THAT(open(frozen({.writable = folder_ / "cache"})).load(), IsEmpty());
  open({.writable = folder_ / "cache"}).append(sample_record("a"));
  Store store = open(frozen({.writable = folder_ / "cache"}));
  store.append(sample_record("b"));
  EXPECT_THAT(store.load(), ElementsAre(sample_record("a")));
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(StoreTest, NewsAreWhatTheFolderHasGainedSince) {
  Store reader = open();
  Bookmarks bookmarks;
  const auto news = [&] {
    std::vector<std::string> cases;
    reader.read_news(bookmarks,
                     [&](auto&, const Record& each) { cases.push_back(each.case_text); });
    return cases;
  };
  EXPECT_THAT(news(), IsEmpty());
  const std::string a = encode_line(sample_record("a"));
  const std::string b = encode_line(sample_record("b"));
  write_file(kWritersFile, a + b.substr(0, 50));
  EXPECT_THAT(news(), ElementsAre("a"));
  EXPECT_THAT(news(), IsEmpty());
  write_file(kWritersFile, a + b);
  EXPECT_THAT(news(), ElementsAre("b"));
  open().append(sample_record("c"));
  EXPECT_THAT(news(), ElementsAre("c"));
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(StoreTest, WritingGoesOnAfterTheFolderIsDeleted) {
  Store store = open();
  store.append(sample_record("a"));
  std::filesystem::remove_all(folder_);
  store.append(sample_record("b"));
  EXPECT_THAT(stored_cases(), ElementsAre("b"));
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(StoreTest, NeverWritesWhatItWouldRefuseToRead) {
  Record record = sample_record("a");
  record.winner = "nobody";
  open().append(record);
  EXPECT_TRUE(std::filesystem::is_empty(folder_));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("'winner'")));
}

}  // namespace
}  // namespace simmer::cache
