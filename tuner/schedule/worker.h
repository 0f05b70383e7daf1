#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <mutex>

#include "tuner/device/clock.h"

namespace simmer::tuner {

/// Repeats a step on a TBB thread for as long as there is work, and holds no thread otherwise.
class Worker {
 public:
  enum class Next : std::uint8_t { kAgain, kLater, kWhenWoken };

  /// `step` must not throw.
  Worker(std::function<Next()> step, Clock clock);
  /// Waits for the step in progress.
  ~Worker();

  void wake();
  bool is_asleep() const;
  /// No step starts after this. False if the one in progress outlasts the timeout.
  bool stop(double timeout_us);
  const std::atomic<bool>& stopping() const { return stopping_; }

 private:
  struct Arena;

  void enqueue();
  void run();

  std::function<Next()> step_;
  const Clock clock_;
  std::unique_ptr<Arena> arena_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  bool running_ = false;
  bool woken_ = false;
  std::atomic<bool> stopping_ = false;
  /// A thread that has called TBB takes TBB's locks when it exits the process. In a forked child
  /// they may be held for ever, so this thread makes the call in place of the job's.
  std::future<void> starter_;
};

}  // namespace simmer::tuner
