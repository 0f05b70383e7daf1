#include "tuner/schedule/worker.h"

#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <utility>

#include "references/support/blocked_signals.h"

namespace simmer::tuner {

struct Worker::Arena {
  /// One thread runs the steps; the others help to compile.
  tbb::task_arena arena{std::clamp(tbb::info::default_concurrency() / 4, 1, 4), 0};
  /// The step mostly waits, so its thread should not count against the cores that TBB fills.
  tbb::global_control one_more{tbb::global_control::max_allowed_parallelism,
                               static_cast<std::size_t>(tbb::info::default_concurrency() + 1)};
};

Worker::Worker(std::function<Next()> step, Clock clock) : step_(std::move(step)), clock_(clock) {}

Worker::~Worker() {
  while (!stop(kSecond)) {
  }
}

void Worker::wake() {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  changed_.notify_all();
  if (running_ || stopping_) {
    return;
  }
  if (starter_.valid()) {
    starter_.get();
  }
  const BlockedSignals blocked;
  starter_ = std::async(std::launch::async, [this] { enqueue(); });
  running_ = true;
}

void Worker::enqueue() try {
  if (!arena_) {
    arena_ = std::make_unique<Arena>();
  }
  arena_->arena.enqueue([this] { run(); });
} catch (const std::exception&) {
  const std::scoped_lock lock(mutex_);
  running_ = false;
  changed_.notify_all();
  throw;  // to the next wake()
}

bool Worker::is_asleep() const {
  const std::scoped_lock lock(mutex_);
  return !running_;
}

bool Worker::stop(double timeout_us) {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
  const bool has_stopped = clock_.wait(changed_, lock, timeout_us, [&] { return !running_; });
  if (has_stopped) {
    starter_ = {};  // joins it, before TBB's static destructors
  }
  return has_stopped;
}

void Worker::run() {
  std::unique_lock lock(mutex_);
  Next next = Next::kAgain;
  while (!stopping_ && (woken_ || next != Next::kWhenWoken)) {
    woken_ = false;
    lock.unlock();
    next = step_();
    lock.lock();
    if (next == Next::kLater) {
      clock_.wait(changed_, lock, 100 * kMillisecond, [&] { return woken_ || stopping_; });
    }
  }
  running_ = false;
  changed_.notify_all();
}

}  // namespace simmer::tuner
