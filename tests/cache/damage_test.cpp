#include "cache/format/line.h"
#include "cache/format/reader.h"
#include "cache/format/record_json.h"
#include "fixture.h"

namespace simmer::cache {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::string line(const std::string& case_text) { return encode_line(sample_record(case_text)); }

std::string bare_line(const std::string& case_text) {
  std::string text = line(case_text);
  text.pop_back();
  return text;
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

std::string with_checksum(const std::string& json) {
  return R"({"format":1,"crc32":")" + checksum(json) + R"(","record":)" + json + "}\n";
}

std::string edited_line(const std::string& from, const std::string& to) {
  return with_checksum(replaced(record_to_json(sample_record("b")), from, to));
}

class DamageTest : public CacheTest {
 protected:
  void expect_only_itself_lost(const std::string& damage, const std::string& cause) {
    write_file("x.jsonl", line("a") + damage + line("c"));
    EXPECT_THAT(stored_cases(), ElementsAre("a", "c"));
    EXPECT_THAT(trouble_, ElementsAre(AllOf(HasSubstr("x.jsonl:2"), HasSubstr(cause))));
  }
};

TEST_F(DamageTest, ChangedValue) {
  expect_only_itself_lost(replaced(line("b"), "align=8", "align=9"), "checksum");
}

TEST_F(DamageTest, TruncatedLine) {
  expect_only_itself_lost(line("b").substr(0, 60) + "\n", "cut short");
}

TEST_F(DamageTest, TruncatedLineJoinedToTheNext) {
  expect_only_itself_lost(line("b").substr(0, 60), "cut short");
}

TEST_F(DamageTest, HoleOfZeros) {
  expect_only_itself_lost(std::string(4096, '\0'), "not a Simmer record");
}

TEST_F(DamageTest, ForeignJson) {
  expect_only_itself_lost("{\"name\":\"other\"}\n", "not a Simmer record");
}

TEST_F(DamageTest, OversizedLine) {
  expect_only_itself_lost(std::string(3 * kMaxLineBytes, 'x') + "\n", "longer than 1048576");
}

TEST_F(DamageTest, DeepNesting) {
  expect_only_itself_lost(with_checksum(std::string(100'000, '[') + std::string(100'000, ']')),
                          "deeper than 8");
}

TEST_F(DamageTest, BrokenJsonUnderARightChecksum) {
  expect_only_itself_lost(with_checksum("{\"op\":}"), "not a JSON object");
}

TEST_F(DamageTest, MissingField) {
  expect_only_itself_lost(edited_line(R"("op":"mm",)", ""), "'op' must be a string");
}

TEST_F(DamageTest, WrongType) {
  expect_only_itself_lost(edited_line(":132", R"(:"132")"), "'processors'");
}

TEST_F(DamageTest, ListInPlaceOfAnObject) {
  expect_only_itself_lost(edited_line(R"("gpu":)", R"("gpu":[],"later":)"),
                          "'gpu' must be an object");
}

TEST_F(DamageTest, ListInPlaceOfAFinding) {
  expect_only_itself_lost(edited_line(R"("findings":[)", R"("findings":[[],)"), "'findings'");
}

TEST_F(DamageTest, IntegerOutOfRange) {
  expect_only_itself_lost(edited_line(":132", ":4294967428"), "'processors'");
}

TEST_F(DamageTest, NegativeTiming) {
  expect_only_itself_lost(edited_line(":30.0", ":-30.0"), "'device_us'");
}

TEST_F(DamageTest, UnknownVerdict) {
  expect_only_itself_lost(edited_line("passed", "maybe"), "'verdict'");
}

TEST_F(DamageTest, WinnerThatWasNeverTried) {
  expect_only_itself_lost(edited_line("padded:align=8", "other"), "'winner'");
}

TEST_F(DamageTest, NoChangedByteGoesUnnoticedOrSpreads) {
  for (std::size_t index = 0; index < line("b").size(); ++index) {
    std::string damaged = line("b");
    damaged[index] ^= 1;
    write_file("x.jsonl", line("a") + damaged + line("c"));
    ASSERT_THAT(stored_cases(), ElementsAre("a", "c")) << "byte " << index;
  }
}

TEST_F(DamageTest, UnfinishedLastLineIsNoTrouble) {
  for (std::size_t size = 0; size < bare_line("b").size(); ++size) {
    write_file(kWritersFile, line("a") + line("b").substr(0, size));
    ASSERT_THAT(stored_cases(), ElementsAre("a")) << size << " bytes";
  }
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(DamageTest, ABundleThatEndsInHalfARecordIsCutShort) {
  write_file("x.jsonl", line("a") + line("b").substr(0, 60));
  EXPECT_THAT(stored_cases(), ElementsAre("a"));
  EXPECT_THAT(trouble_, ElementsAre(AllOf(HasSubstr("x.jsonl:2"), HasSubstr("cut short"))));
}

TEST_F(DamageTest, TooManyFindings) {
  Record record = sample_record("b");
  record.findings.resize(kMaxFindings + 1, record.findings.front());
  expect_only_itself_lost(with_checksum(record_to_json(record)), "more than 1024 findings");
}

TEST_F(DamageTest, TooManyFields) {
  std::string fields;
  for (int field = 0; field < 20'000; ++field) {
    fields += "[],[],";
  }
  expect_only_itself_lost(with_checksum("[" + fields + "0]"), "more than 32768 keys and values");
}

TEST_F(DamageTest, OversizedFileIsNotEvenOpened) {
  write_file("x.jsonl", line("a"));
  std::filesystem::resize_file(folder_ / "x.jsonl", kMaxFileBytes + 1);
  EXPECT_THAT(stored_cases(), IsEmpty());
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("larger than 4294967296 bytes")));
}

TEST_F(DamageTest, DataSetIsGivenUpAfterAThousandLines) {
  std::string rows;
  for (int row = 0; row < 5000; ++row) {
    rows += "{\"text\":\"hello\"}\n";
  }
  write_file("x.jsonl", rows + line("a"));
  EXPECT_THAT(stored_cases(), IsEmpty());
  EXPECT_THAT(trouble_, testing::Contains(HasSubstr("1000 lines in a row")));
}

TEST_F(DamageTest, CompressedFileIsNamedAsSuch) {
  write_file("x.jsonl", "\x1f\x8b\x08 and so on\n");
  EXPECT_THAT(stored_cases(), IsEmpty());
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("compressed with gzip")));
}

TEST_F(DamageTest, MegabytesOfRecordsWithoutALineFeedAreNoDamage) {
  std::string text;
  for (int i = 0; i < 50; ++i) {
    text += bare_line(std::to_string(i) + std::string(100'000, 'x')) + "\r";
  }
  write_file("x.jsonl", text);
  EXPECT_EQ(stored_cases().size(), 50);
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(DamageTest, JoinedFilesWithByteOrderMarksAreNoDamage) {
  const std::string mark = "\xef\xbb\xbf";
  write_file("x.jsonl", mark + bare_line("a") + mark + line("b") + mark + line("c"));
  EXPECT_THAT(stored_cases(), ElementsAre("a", "b", "c"));
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(DamageTest, Utf16IsNoDamage) {
  const std::string stored = line("é≠😀");
  const std::size_t at = stored.find("é");
  std::u16string units = u"\ufeff" + std::u16string(stored.begin(), stored.begin() + at) + u"é≠😀";
  units.append(stored.begin() + at + std::string("é≠😀").size(), stored.end());
  for (const int first_shift : {0, 8}) {
    std::string bytes;
    for (const char16_t unit : units) {
      bytes +=
          {static_cast<char>(unit >> first_shift), static_cast<char>(unit >> (8 - first_shift))};
    }
    write_file("x.jsonl", bytes);
    EXPECT_THAT(stored_cases(), ElementsAre("é≠😀"));
  }
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(DamageTest, HalfACharacterOfUtf16) {
  std::string bytes = "\xff\xfe";
  for (const char letter : line("a") + line("?") + line("c")) {
    bytes += letter == '?' ? std::string{'\0', '\xd8'} : std::string{letter, '\0'};
  }
  write_file("x.jsonl", bytes);
  EXPECT_THAT(stored_cases(), ElementsAre("a", "c"));
  EXPECT_THAT(trouble_, ElementsAre(AllOf(HasSubstr("x.jsonl:2"), HasSubstr("checksum"))));
}

TEST(Utf16, MayBeCutAnywhere) {
  const std::string bytes("\xfe\xff\x00\xe9\xd8\x3d\xde\x00", 8);
  for (std::size_t cut = 0; cut <= bytes.size(); ++cut) {
    std::optional<Utf16Decoder> decoder = Utf16Decoder::for_file(bytes);
    if (!decoder) {
      FAIL();
    }
    const std::string first = decoder->decode(bytes.substr(0, cut));
    EXPECT_EQ(first + decoder->decode(bytes.substr(cut)), "é😀") << cut;
  }
}

TEST_F(DamageTest, MuchDamageCostsOneMessage) {
  write_file("x.jsonl", "junk\njunk\n");
  write_file("y.jsonl", "junk");
  EXPECT_THAT(stored_cases(), IsEmpty());
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("x.jsonl:1")));
}

TEST_F(DamageTest, HugeForeignFileIsGivenUp) {
  write_file("x.jsonl", "");
  std::filesystem::resize_file(folder_ / "x.jsonl", 100 * kMaxBytesWithoutRecord);
  write_file("y.jsonl", line("a"));
  EXPECT_THAT(stored_cases(), ElementsAre("a"));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("no record in 16777216 bytes")));
}

TEST_F(DamageTest, NewerFormatIsSkippedWithOneMessage) {
  write_file("x.jsonl", "{\"format\":2,\"new\":1}\n" + line("a") + "{\"format\":10}\n");
  EXPECT_THAT(stored_cases(), ElementsAre("a"));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("newer format")));
}

TEST_F(DamageTest, UnknownFieldIsNoDamage) {
  write_file("x.jsonl", edited_line(R"("op")", R"("later":[1],"op")"));
  EXPECT_THAT(open().load(), ElementsAre(sample_record("b")));
}

TEST_F(DamageTest, NullFigureCountsAsLeftOut) {
  write_file("x.jsonl", edited_line(R"("speedup":3.0)", R"("speedup":null,"flops":null)"));
  Record expected = sample_record("b");
  expected.speedup = 1;
  EXPECT_THAT(open().load(), ElementsAre(expected));
}

TEST_F(DamageTest, KnownNamesWithinAnUnknownFieldAreIgnored) {
  const std::string later = R"("later":{"op":1,"gpu":{},"findings":[{"verdict":null}]},)";
  write_file("x.jsonl", edited_line(R"("verdict")", later + R"("verdict")"));
  EXPECT_THAT(open().load(), ElementsAre(sample_record("b")));
}

TEST_F(DamageTest, BomCrlfBlankLinesAndNoFinalNewlineAreNoDamage) {
  write_file("x.jsonl",
             "\xef\xbb\xbf" + bare_line("a") + "\r\n\r\n \t\n" + line("b") + bare_line("c"));
  EXPECT_THAT(stored_cases(), ElementsAre("a", "b", "c"));
  EXPECT_THAT(trouble_, IsEmpty());
}

}  // namespace
}  // namespace simmer::cache
