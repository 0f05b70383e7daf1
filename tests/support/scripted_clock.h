#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>

#include "tuner/device/clock.h"

namespace simmer::test {

/// The host's time as a test scripts it. The thread that makes it stands for the job, and any other
/// for the worker. Nobody sleeps by it: a thread that waits only yields and looks again. Time
/// passes when the test says so, and while both threads wait, so load cannot cause a timeout.
///
/// Its atomics are relaxed, or they would order the two threads and hide races from the sanitizer.
class ScriptedClock final : public tuner::Clock::Script {
 public:
  tuner::Clock clock() { return tuner::Clock(*this); }

  void advance(double us) { now_us_.fetch_add(us, std::memory_order_relaxed); }
  /// For work that keeps the calling thread busy.
  static void spend(double us) { spent_us_ += us; }

  /// Returns once `is_done`, or once the other thread waits in spite of all that this one has done.
  void yield_to_other(const auto& is_done) const {
    const std::int64_t before = looks_of_other();
    while (!is_done() && looks_of_other() < before + kFreshLook) {
      std::this_thread::yield();
    }
  }

  double now_us() const override { return now_us_.load(std::memory_order_relaxed); }
  double stopwatch_us() const override { return spent_us_; }

  void sleep_us(double us) override {
    (is_job() ? job_looks_ : worker_looks_).fetch_add(1, std::memory_order_relaxed);
    if (is_job() && looks_of_other() >= worker_looks_seen_ + kFreshLook) {
      worker_looks_seen_ = looks_of_other();
      advance(std::max(us, tuner::kMillisecond));
    }
    std::this_thread::yield();
  }

 private:
  /// A look is counted after it has failed, so the next to be counted may have begun long ago.
  static constexpr std::int64_t kFreshLook = 2;

  bool is_job() const { return std::this_thread::get_id() == job_; }
  std::int64_t looks_of_other() const {
    return (is_job() ? worker_looks_ : job_looks_).load(std::memory_order_relaxed);
  }

  static inline thread_local double spent_us_ = 0;

  const std::thread::id job_ = std::this_thread::get_id();
  std::atomic<double> now_us_ = 3600 * tuner::kSecond;
  std::atomic<std::int64_t> job_looks_ = 0;
  std::atomic<std::int64_t> worker_looks_ = 0;
  std::int64_t worker_looks_seen_ = 0;
};

}  // namespace simmer::test
