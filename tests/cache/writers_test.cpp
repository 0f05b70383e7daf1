#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <iostream>
#include <random>
#include <set>

#include "cache/upkeep/compaction.h"
#include "fixture.h"
#include "quiet_fork.h"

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
    const pid_t child = quiet_fork();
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

/// Writers, and two processes that compact their folder without rest. Each that is killed is
/// replaced.
class CrowdTest : public CacheTest {
 protected:
  static constexpr int kCrowd = 64;
  static constexpr int kCompactors = 2;
  static constexpr int kKills = 200;
  /// So that the test's size does not depend on the machine's speed.
  static constexpr int kRecordsAheadOfTheKiller = 128;

  struct Shared {
    std::array<std::atomic<int>, kCrowd + kKills> finished;  // by each writer that ever lives
    std::atomic<int> allowance;
    std::atomic<int> compactions;
    std::atomic<int> troubles;
  };

  void TearDown() override {
    for (const pid_t child : children_) {
      kill_and_reap(child);
    }
    ::munmap(&shared_, sizeof shared_);
    CacheTest::TearDown();
  }

  static void kill_and_reap(pid_t child) {
    int status = 0;
    ::kill(child, SIGKILL);
    ::waitpid(child, &status, 0);
    EXPECT_TRUE(testing::KilledBySignal(SIGKILL)(status));
  }

  void write_for_ever(int writer) {
    Store store({.writable = folder_}, [&](const std::string&) { ++shared_.troubles; });
    for (std::atomic<int>& finished = shared_.finished.at(writer);; ++finished) {
      while (shared_.allowance <= 0) {
        ::usleep(10'000);
      }
      --shared_.allowance;
      store.append(sample_record(case_name(writer, finished)));
    }
  }

  void compact_for_ever() {
    for (FileSystem file_system;; ++shared_.compactions) {
      shared_.troubles += static_cast<int>(compact(file_system, folder_, {}).damaged);
      ::usleep(100'000);
    }
  }

  pid_t start(int place) {
    const int writer = place < kCrowd ? writers_++ : -1;
    const pid_t child = quiet_fork();
    if (child < 0) {
      throw std::system_error(errno, std::generic_category());
    }
    if (child == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      [&]() noexcept { writer < 0 ? compact_for_ever() : write_for_ever(writer); }();
    }
    return child;
  }

  void replace(int place) {
    kill_and_reap(children_[place]);
    children_[place] = start(place);
  }

  Shared& shared_ = *new (::mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Shared{};
  std::vector<pid_t> children_;
  int writers_ = 0;
};

TEST_F(CrowdTest, SixtyFourWritersKilledTwoHundredTimesLoseNoFinishedRecord) {
  for (int place = 0; place < kCrowd + kCompactors; ++place) {
    children_.push_back(start(place));
  }
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int kill = 0; kill < kKills; ++kill) {
    // The victim dies while the others have work left.
    shared_.allowance = kRecordsAheadOfTheKiller;
    while (shared_.allowance > kRecordsAheadOfTheKiller - 16) {
      ::usleep(100);
    }
    replace(static_cast<int>(random() % kCrowd));
    if (kill % 20 == 10) {
      replace(kCrowd + static_cast<int>(random() % kCompactors));
    }
  }
  for (const pid_t child : std::exchange(children_, {})) {
    kill_and_reap(child);
  }

  const std::vector<std::string> cases = stored_cases();
  const std::set<std::string> stored(cases.begin(), cases.end());
  int finished = 0;
  int lost = 0;
  for (int writer = 0; writer < writers_; ++writer) {
    for (int index = 0; index < shared_.finished.at(writer); ++index, ++finished) {
      lost += stored.contains(case_name(writer, index)) ? 0 : 1;
    }
  }
  std::cout << finished << " records finished beside " << shared_.compactions << " compactions, "
            << lost << " lost\n";
  EXPECT_GT(finished, kKills);
  EXPECT_EQ(lost, 0);
  EXPECT_EQ(shared_.troubles, 0);
  EXPECT_THAT(trouble_, IsEmpty());
}

}  // namespace
}  // namespace simmer::cache
