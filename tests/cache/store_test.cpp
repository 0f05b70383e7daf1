#include <sys/stat.h>

#include <limits>

#include "cache/checksum.h"
#include "cache/line.h"
#include "fixture.h"

namespace simmer::cache {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using StoreTest = CacheTest;

TEST(Checksum, IsTheStandardCrc32) { EXPECT_EQ(checksum("123456789"), "cbf43926"); }

TEST_F(StoreTest, ReturnsWhatAnotherStoreAppended) {
  Record record = sample_record("quotes \" and\nlines {\"format\":1");
  record.findings.push_back(
      {.implementation = "bad", .verdict = Verdict::kRejected, .reason = "≠"});
  Store writer = open();
  writer.append(record);
  EXPECT_THAT(open().load(), ElementsAre(record));
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(StoreTest, ReadsFormatVersion1) {
  write_file("a.jsonl",
             R"({"format":1,"crc32":"4bd6594a","record":)"
             R"({"gpu":{"name":"NVIDIA H200","capability":90,"processors":132},)"
             R"("torch":"2.11.0","op":"mm","case":"a","class":"bf16 ragged","time":1000,)"
             R"("winner":"padded:align=8","speedup":3.0,"findings":[)"
             R"({"implementation":"stock","verdict":"passed","device_us":30.0},)"
             R"({"implementation":"padded","configuration":"align=8","fingerprint":"f1",)"
             R"("verdict":"passed","device_us":10.0,"host_us":0.3333333333333333,)"
             R"("setup_us":250.0}]}})");
  EXPECT_THAT(open().load(), ElementsAre(sample_record("a")));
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

TEST_F(StoreTest, NeverWritesWhatItWouldRefuseToRead) {
  Record record = sample_record("a");
  record.winner = "nobody";
  open().append(record);
  EXPECT_TRUE(std::filesystem::is_empty(folder_));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("'winner'")));
}

}  // namespace
}  // namespace simmer::cache
