#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "fixture.h"

namespace simmer::cache {
namespace {

using testing::IsEmpty;

constexpr int kWriters = 8;
constexpr int kRecordsEach = 100;
constexpr int kVictim = 3;
constexpr int kFinishedByVictim = 40;

std::string case_name(int writer, int index) {
  return std::to_string(writer) + "/" + std::to_string(index);
}

struct DyingFileSystem : FileSystem {
  void append(const std::filesystem::path& file, std::string_view bytes) override {
    if (appends++ == kFinishedByVictim) {
      FileSystem::append(file, bytes.substr(0, bytes.size() / 2));
      std::raise(SIGKILL);
    }
    FileSystem::append(file, bytes);
  }

  int appends = 0;
};

class WritersTest : public CacheTest {
 protected:
  pid_t start_writer(int writer) {
    const pid_t child = ::fork();
    if (child != 0) {
      return child;
    }
    Store store = writer == kVictim
                      ? open({.writable = folder_}, std::make_shared<DyingFileSystem>())
                      : open();
    for (int index = 0; index < kRecordsEach; ++index) {
      store.append(sample_record(case_name(writer, index)));
      if (index % 25 == 0) {
        store.load();
      }
    }
    std::_Exit(trouble_.empty() ? EXIT_SUCCESS : EXIT_FAILURE);
  }
};

TEST_F(WritersTest, EveryFinishedRecordSurvivesWhenOneOfEightIsKilledMidWrite) {
  std::vector<pid_t> children;
  for (int writer = 0; writer < kWriters; ++writer) {
    children.push_back(start_writer(writer));
    ASSERT_GT(children.back(), 0);
  }
  std::vector<std::string> finished;
  for (int writer = 0; writer < kWriters; ++writer) {
    int status = 0;
    ASSERT_EQ(::waitpid(children[writer], &status, 0), children[writer]);
    EXPECT_TRUE(writer == kVictim ? testing::KilledBySignal(SIGKILL)(status)
                                  : testing::ExitedWithCode(EXIT_SUCCESS)(status));
    for (int index = 0; index < (writer == kVictim ? kFinishedByVictim : kRecordsEach); ++index) {
      finished.push_back(case_name(writer, index));
    }
  }
  std::ranges::sort(finished);
  EXPECT_EQ(stored_cases(), finished);
  EXPECT_THAT(trouble_, IsEmpty());
}

}  // namespace
}  // namespace simmer::cache
