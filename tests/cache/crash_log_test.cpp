#include "cache/control/crash_log.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "quiet_fork.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;
using Suspects = std::vector<std::string>;

class CrashLogTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  CrashLog start() const {
    return {folder, [](const std::string& text) { ADD_FAILURE() << text; }};
  }

  void be_killed(const Suspects& suspects) const {
    const pid_t child = quiet_fork();
    if (child == 0) {
      start().open(suspects, "case");
      raise(SIGKILL);
    }
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_EQ(WTERMSIG(status), SIGKILL);
  }

  void see_the_device_fail(const std::string& case_text) const {
    CrashLog crash_log = start();
    crash_log.close(crash_log.open(Suspects{"a"}, case_text), CrashLog::Ending::kDeviceFailed);
  }

  fs::path folder = fs::temp_directory_path() / ("simmer-crash-log-" + std::to_string(getpid()));
};

TEST_F(CrashLogTest, ThreeDeathsInARowQuarantineASoleSuspect) {
  for (int death = 0; death < 3; ++death) {
    EXPECT_FALSE(start().is_quarantined("a b"));
    be_killed({"a b"});
  }
  EXPECT_TRUE(start().is_quarantined("a b"));
  EXPECT_FALSE(start().is_quarantined("a"));
  EXPECT_TRUE(start().quarantines_any_starting_with("a"));
  EXPECT_FALSE(start().quarantines_any_starting_with("a c"));
}

TEST_F(CrashLogTest, SuspectsInCompanyTakeSixDeaths) {
  for (int death = 0; death < 6; ++death) {
    EXPECT_FALSE(start().is_quarantined("b"));
    be_killed({"a", "b"});
  }
  EXPECT_TRUE(start().is_quarantined("b"));
}

TEST_F(CrashLogTest, KillsBetweenWholeTrialsNeverAddUp) {
  for (int round = 0; round < 5; ++round) {
    be_killed({"a"});
    be_killed({"a"});
    CrashLog survivor = start();
    EXPECT_FALSE(survivor.is_quarantined("a"));
    survivor.clear("a", "another case");
  }
}

TEST_F(CrashLogTest, RanksThatDieTogetherCountOnce) {
  for (int run = 0; run < 2; ++run) {
    std::vector<CrashLog> ranks(50, start());
    usleep(20'000);  // file times are coarse
    for (CrashLog& rank : ranks) {
      rank.open(Suspects{"a"}, "case");
    }
  }
  EXPECT_FALSE(start().is_quarantined("a"));
}

TEST_F(CrashLogTest, ALivingRanksNoteStopsCountingOnceItIsTakenBack) {
  be_killed({"a"});
  be_killed({"a"});
  CrashLog living = start();
  const CrashLog::Note note = living.open(Suspects{"a"}, "case");
  CrashLog late = start();
  EXPECT_FALSE(late.is_quarantined("b"));
  living.close(note, CrashLog::Ending::kSurvived);
  EXPECT_FALSE(late.is_quarantined("a"));
}

TEST_F(CrashLogTest, AFailedDeviceIsForgivenOnlyByItsOwnCase) {
  see_the_device_fail("ragged");
  start().clear("a", "ragged");
  see_the_device_fail("ragged");
  EXPECT_FALSE(start().is_quarantined("a"));
  start().clear("a", "whole");
  see_the_device_fail("ragged");
  EXPECT_TRUE(start().is_quarantined("a"));
}

TEST_F(CrashLogTest, OldNotesAreDroppedAndDamagedOnesIgnored) {
  see_the_device_fail("case");
  see_the_device_fail("case");
  for (const auto& note : fs::directory_iterator(folder / "trials")) {
    fs::last_write_time(note, fs::file_time_type::clock::now() - std::chrono::days(31));
  }
  std::ofstream(folder / "trials/damaged.note") << "case\nsix a\n\xff";
  EXPECT_FALSE(start().is_quarantined("a"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "trials"), {}), 1);
}

TEST_F(CrashLogTest, AnUnwritableFolderCostsOneWarning) {
  std::ofstream(folder) << "a file";
  int warnings = 0;
  CrashLog crash_log(folder, [&](const std::string&) { ++warnings; });
  for (int trial = 0; trial < 3; ++trial) {
    crash_log.close(crash_log.open(Suspects{"a"}, "case"), CrashLog::Ending::kDeviceFailed);
  }
  EXPECT_EQ(warnings, 1);
}

}  // namespace
}  // namespace simmer::cache
