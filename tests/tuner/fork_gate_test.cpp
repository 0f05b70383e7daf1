#include "tuner/device/fork_gate.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "support/scripted_clock.h"

namespace simmer::tuner {
namespace {

TEST(ForkGate, AForkNeverFallsWhereAThreadHoldsALock) {
  test::ScriptedClock time;
  std::atomic<bool> holds_lock = false;
  const std::jthread worker([&](const std::stop_token& stop) {
    const ForkGate::Inside inside;
    while (!stop.stop_requested()) {
      holds_lock = true;
      std::this_thread::yield();
      holds_lock = false;
      ForkGate::give_way();
    }
  });
  for (int fork = 0; fork < 20; ++fork) {
    while (!holds_lock) {
      std::this_thread::yield();
    }
    ForkGate::close(time.clock());
    EXPECT_FALSE(holds_lock);
    ForkGate::open();
  }
}

}  // namespace
}  // namespace simmer::tuner
