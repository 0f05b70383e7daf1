#include "cache/control/choice_log.h"

#include <unistd.h>

#include <array>

#include "fixture.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

TEST(ChoiceLog, KeepsTwoFilesOfBoundedSizeAndOutlivesTheirRemoval) {
  const fs::path cache = fs::temp_directory_path() / ("simmer-choices-" + std::to_string(getpid()));
  FileSystem files;
  ChoiceLog log(cache);
  constexpr std::size_t kLineBytes = ChoiceLog::kFileBytes / 8;
  const std::array changes{Change{{}, "mm", std::string(kLineBytes, 'x'), "eigen", "measured"}};
  for (int i = 0; i < 50; ++i) {
    log.append(files, changes);
  }
  const std::vector<FileInfo> kept = files.list(cache / "choices");
  EXPECT_EQ(kept.size(), 2);
  for (const FileInfo& file : kept) {
    EXPECT_LT(file.bytes, ChoiceLog::kFileBytes + kLineBytes);
  }

  fs::remove_all(cache);
  log.append(files, changes);
  EXPECT_EQ(files.list(cache / "choices").size(), 1);
  fs::remove_all(cache);
}

using ChoiceLogTest = CacheTest;

TEST_F(ChoiceLogTest, SpellsTimesInUtc) {
  const std::chrono::system_clock::time_point time(std::chrono::microseconds(86'400'007'900));
  FileSystem files;
  ChoiceLog(folder_).append(files, std::array{Change{.time = time, .reason = "off"}});
  const fs::path file = files.list(folder_ / "choices").at(0).path;
  EXPECT_THAT(file.filename().string(), testing::MatchesRegex("[0-9]{8}T[0-9]{6}Z-.*\\.jsonl"));
  EXPECT_EQ(contents_of(file), R"({"time":"1970-01-02T00:00:00.007Z","orders":"off"})"
                               "\n");
}

}  // namespace
}  // namespace simmer::cache
