#pragma once

#include <atomic>
#include <chrono>
#include <ctime>
#include <thread>

namespace simmer::tuner {

inline constexpr double kMillisecond = 1e3;
inline constexpr double kSecond = 1e6;

/// Takes the place of the host's clock, so that a test can script time.
class Clock {
 public:
  virtual ~Clock() = default;

  virtual double now_us() const = 0;
  virtual double stopwatch_us() const = 0;
  virtual void note_sleep(double us) const = 0;

  /// Null for the host's. Set only while no tuner exists.
  static inline std::atomic<const Clock*> in_use = nullptr;
};

/// Monotonic microseconds, the unit of every time in the tuner.
inline double now_us() {
  if (const Clock* const clock = Clock::in_use.load(std::memory_order_relaxed)) [[unlikely]] {
    return clock->now_us();
  }
  return std::chrono::duration<double, std::micro>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

/// The same clock to a few milliseconds, cheap enough for a hook.
inline double coarse_now_us() {
  if (const Clock* const clock = Clock::in_use.load(std::memory_order_relaxed)) [[unlikely]] {
    return clock->now_us();
  }
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return (static_cast<double>(time.tv_sec) * kSecond) + (static_cast<double>(time.tv_nsec) * 1e-3);
}

/// For timing the calling thread's own work. Readings of two threads cannot be compared.
inline double stopwatch_us() {
  const Clock* const clock = Clock::in_use.load(std::memory_order_relaxed);
  return clock != nullptr ? clock->stopwatch_us() : now_us();
}

inline std::chrono::microseconds as_duration(double us) {
  return std::chrono::microseconds(static_cast<std::int64_t>(us));
}

/// For a thread of the job. While it waits, the worker's timeouts must still run out.
inline void sleep_us(double us) {
  std::this_thread::sleep_for(as_duration(us));
  if (const Clock* const clock = Clock::in_use.load(std::memory_order_relaxed)) {
    clock->note_sleep(us);
  }
}

}  // namespace simmer::tuner
