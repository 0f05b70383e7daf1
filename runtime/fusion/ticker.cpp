#include "runtime/fusion/ticker.h"

#include <chrono>

#include "references/support/blocked_signals.h"

namespace simmer::fusion {

void Ticker::wake() {
  if (is_awake_) {
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (!thread_.joinable() && !is_stopped_) {
    const BlockedSignals blocked;
    thread_ = std::thread([this] { run(); });
  }
  is_awake_ = true;
  changed_.notify_one();
}

void Ticker::stop() {
  std::thread thread;
  {
    const std::scoped_lock lock(mutex_);
    is_stopped_ = true;
    thread.swap(thread_);
  }
  changed_.notify_one();
  if (thread.joinable()) {
    thread.join();
  }
}

void Ticker::run() {
  // Waking costs the job's thread a system call, which it should not pay in every step.
  constexpr int kMostQuietTicks = 200;
  std::unique_lock lock(mutex_);
  for (int quiet = 0; !is_stopped_;) {
    changed_.wait_for(lock, std::chrono::milliseconds(1));
    // Before the tick, so that either it sees new work, or whoever made that wakes this thread.
    is_awake_ = quiet < kMostQuietTicks;
    lock.unlock();
    quiet = tick_() ? 0 : quiet + 1;
    lock.lock();
    if (quiet > kMostQuietTicks) {
      changed_.wait(lock, [&] { return is_awake_ || is_stopped_; });
      quiet = 0;
    }
  }
}

}  // namespace simmer::fusion
