#include "runtime/periodic_file.h"

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "references/support/blocked_signals.h"
#include "tuner/device/fork_gate.h"
#include "tuner/stats/log.h"

namespace simmer::runtime {
namespace {

/// Composing holds a lock that new cases need, and takes long in a job that has thousands.
constexpr double kLeastGapPerCost = 500;

double thread_cpu_us() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return (static_cast<double>(time.tv_sec) * tuner::kSecond) +
         (static_cast<double>(time.tv_nsec) * 1e-3);
}

PeriodicFile::Write try_to_compose(const PeriodicFile::Compose& compose) try {
  const tuner::ForkGate::Inside inside;
  return compose();
} catch (const std::exception& error) {
  log::warn("cannot sum the job up: " + log::summary(error));
  return nullptr;
}

}  // namespace

/// The thread may outlive its owner.
struct PeriodicFile::Shared : std::enable_shared_from_this<Shared> {
  /// With the lock held.
  void launch(Compose compose, Pace pace) {
    const BlockedSignals blocked;
    std::thread([self = shared_from_this(), compose = std::move(compose), pace] {
      self->run(compose, pace);
    }).detach();
    is_running = true;
  }

  void run(const Compose& compose, Pace pace) {
    std::unique_lock lock(mutex);
    const auto perform = [&](const Write& write) {
      if (write) {
        writing_since_us = tuner::now_us();
        lock.unlock();
        write();
        lock.lock();
        writing_since_us.reset();
      }
    };
    for (double gap_us = pace.first_us;
         !changed.wait_for(lock, tuner::as_duration(gap_us), [&] { return is_finished; });) {
      const double before_us = thread_cpu_us();
      const Write write = try_to_compose(compose);
      gap_us = std::max(std::min(2 * gap_us, pace.longest_us),
                        kLeastGapPerCost * (thread_cpu_us() - before_us));
      perform(write);
    }
    perform(std::exchange(last, nullptr));
    is_running = false;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  bool is_running = false;
  bool is_finished = false;
  std::optional<double> writing_since_us;
  Write last;
};

PeriodicFile::PeriodicFile() : shared_(std::make_shared<Shared>()) {}

void PeriodicFile::start(Compose compose, Pace pace) {
  const std::scoped_lock lock(shared_->mutex);
  if (!shared_->is_finished) {
    shared_->launch(std::move(compose), pace);
  }
}

bool PeriodicFile::finish(Write last, double patience_us) {
  std::unique_lock lock(shared_->mutex);
  if (std::exchange(shared_->is_finished, true)) {
    return !shared_->is_running;
  }
  shared_->last = std::move(last);
  shared_->changed.notify_all();
  if (!shared_->is_running && shared_->last) {
    try {
      shared_->launch(nullptr, {});
    } catch (const std::system_error&) {
      shared_->last();  // for lack of a thread
    }
  }
  const double now = tuner::now_us();
  const double left_us = shared_->writing_since_us.value_or(now) + patience_us - now;
  return shared_->changed.wait_for(lock, tuner::as_duration(left_us),
                                   [&] { return !shared_->is_running; });
}

}  // namespace simmer::runtime
