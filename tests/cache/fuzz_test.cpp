#include <array>
#include <random>

#include "cache/format/line.h"
#include "cache/format/record_json.h"
#include "fixture.h"
#include "fuzz_target.h"

namespace simmer::cache {
namespace {

constexpr std::array<std::string_view, 26> kTokens{
    "{",  "}",  "[",    "]",       ",",        ":",    "\"",          "\\",          " ",
    "\n", "\r", "-",    "0",       ".",        "e",    "1e999",       "1e-999",      "null",
    "/",  "\t", "\xff", "\\ud800", "\xff\xfe", "true", "99999999999", R"("op":"",)",
};

class Mutator {
 public:
  std::string mutated(std::string text) {
    for (std::size_t edits = 1 + below(3); edits > 0 && !text.empty(); --edits) {
      const std::size_t at = below(text.size());
      switch (below(4)) {
        case 0:
          text[at] = static_cast<char>(text[at] ^ (1 << below(8)));
          break;
        case 1:
          text.erase(at, 1 + below(below(2) == 0 ? 3 : 60));
          break;
        case 2:
          text.insert(at, text.substr(below(text.size()), below(60)));
          break;
        default:
          text.replace(at, below(2), kTokens.at(below(kTokens.size())));
      }
    }
    return text;
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed)
};

TEST(Fuzz, MutatedRecords) {
  const std::array seeds{record_to_json(sample_record("a")), record_to_json(untuned_record("a")),
                         record_to_json(rejecting_record("a", 1, "in /a/b: 2 > 1"))};
  Mutator mutator;
  int sound = 0;
  for (int round = 0; round < 30'000; ++round) {
    const std::string json = mutator.mutated(seeds.at(round % seeds.size()));
    ASSERT_NO_THROW(sound += check_as_record(json) ? 1 : 0) << json;
  }
  EXPECT_GT(sound, 1000);
}

TEST(Fuzz, MutatedFiles) {
  std::string seed;
  for (int time = 0; time < 8; ++time) {
    seed += encode_line(time % 3 == 0 ? rejecting_record("a", time) : sample_record("a", time));
  }
  Mutator mutator;
  for (int round = 0; round < 3000; ++round) {
    const std::string bytes = mutator.mutated(seed);
    std::size_t records = 0;
    ASSERT_NO_THROW(records = check_as_file(bytes)) << bytes;
    // Each of three edits can reach two lines.
    ASSERT_TRUE(records >= 2 || bytes.starts_with("\xff\xfe")) << bytes;
  }
}

}  // namespace
}  // namespace simmer::cache
