#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <thread>

namespace simmer::tuner {

inline constexpr double kMillisecond = 1e3;
inline constexpr double kSecond = 1e6;

/// The host's monotonic microseconds, the unit of every time in the tuner.
inline double now_us() {
  return std::chrono::duration<double, std::micro>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

inline std::chrono::microseconds as_duration(double us) {
  return std::chrono::microseconds(static_cast<std::int64_t>(us));
}

inline std::int64_t as_ns(double us) { return static_cast<std::int64_t>(us * 1e3); }

/// The time that a tuner reads and waits by: the host's, or a test's script. It is passed by value,
/// so that a hook reads the host's time without a virtual call. Thread-safe.
class Clock {
 public:
  class Script {
   public:
    virtual ~Script() = default;
    virtual double now_us() const = 0;
    virtual double stopwatch_us() const = 0;
    virtual void sleep_us(double us) = 0;
  };

  Clock() = default;
  explicit Clock(Script& script) : script_(&script) {}

  double now_us() const { return script_ != nullptr ? script_->now_us() : tuner::now_us(); }

  /// The same time to a few milliseconds, cheap enough for a hook.
  double coarse_now_us() const {
    if (script_ != nullptr) [[unlikely]] {
      return script_->now_us();
    }
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (static_cast<double>(now.tv_sec) * kSecond) + (static_cast<double>(now.tv_nsec) * 1e-3);
  }

  /// For timing the calling thread's own work. Readings of two threads cannot be compared.
  double stopwatch_us() const {
    return script_ != nullptr ? script_->stopwatch_us() : tuner::now_us();
  }

  void sleep_us(double us) const {
    script_ != nullptr ? script_->sleep_us(us) : std::this_thread::sleep_for(as_duration(us));
  }

  /// Asks `is_done` after every `period_us`. False if the timeout came first.
  template <typename Condition>
  bool poll(double period_us, double timeout_us, const Condition& is_done) const {
    const double deadline = now_us() + timeout_us;
    for (bool is_late = false; !is_done(); is_late = now_us() >= deadline) {
      if (is_late) {
        return false;
      }
      sleep_us(period_us);
    }
    return true;
  }

  /// As std::condition_variable::wait_for().
  template <typename Condition>
  bool wait(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, double timeout_us,
            const Condition& is_done) const {
    if (script_ == nullptr) {
      return changed.wait_for(lock, as_duration(timeout_us), is_done);
    }
    lock.unlock();
    poll(kMillisecond, timeout_us, [&] {
      const std::scoped_lock meanwhile(*lock.mutex());
      return is_done();
    });
    lock.lock();
    return is_done();
  }

 private:
  Script* script_ = nullptr;
};

}  // namespace simmer::tuner
