#include "cache/control/choice_log.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>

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

}  // namespace
}  // namespace simmer::cache
