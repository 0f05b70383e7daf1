#include "runtime/periodic_file.h"

#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <memory>
#include <vector>

namespace simmer::runtime {
namespace {

constexpr PeriodicFile::Pace kHurried{.first_us = 1, .longest_us = 1};
constexpr double kForEverUs = 3600 * tuner::kSecond;

TEST(PeriodicFile, TheLastWriteFollowsTheOthersAndNoNewsIsNoWrite) {
  std::vector<int> written;
  std::promise<void> third_round;
  PeriodicFile file;
  file.start(
      [&, round = 0]() mutable -> PeriodicFile::Write {
        if (++round == 3) {
          third_round.set_value();
        }
        if (round != 1 && round != 3) {
          return nullptr;
        }
        return [&written, round] { written.push_back(round); };
      },
      kHurried);
  third_round.get_future().wait();
  ASSERT_TRUE(file.finish([&] { written.push_back(0); }, kForEverUs));
  EXPECT_THAT(written, testing::ElementsAre(1, 3, 0));
}

TEST(PeriodicFile, AWriteThatHangsIsLeftBehind) {
  struct Disk {
    std::promise<void> is_reached;
    std::promise<void> is_back;
    std::promise<void> has_last;
    std::atomic<int> composed = 0;
  };
  const auto disk = std::make_shared<Disk>();
  {
    PeriodicFile file;
    file.start(
        [disk]() -> PeriodicFile::Write {
          ++disk->composed;
          return [disk] {
            disk->is_reached.set_value();
            disk->is_back.get_future().wait();
          };
        },
        kHurried);
    disk->is_reached.get_future().wait();
    EXPECT_FALSE(file.finish([disk] { disk->has_last.set_value(); }, tuner::kMillisecond));
  }
  disk->is_back.set_value();
  disk->has_last.get_future().wait();
  EXPECT_EQ(disk->composed, 1);
}

}  // namespace
}  // namespace simmer::runtime
