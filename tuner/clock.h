#pragma once

#include <chrono>
#include <ctime>

namespace simmer::tuner {

inline constexpr double kMillisecond = 1e3;
inline constexpr double kSecond = 1e6;

/// Monotonic microseconds, the unit of every time in the tuner.
inline double now_us() {
  return std::chrono::duration<double, std::micro>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

/// The same clock to a few milliseconds, cheap enough for a hook.
inline double coarse_now_us() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return (static_cast<double>(time.tv_sec) * kSecond) + (static_cast<double>(time.tv_nsec) * 1e-3);
}

inline std::chrono::microseconds as_duration(double us) {
  return std::chrono::microseconds(static_cast<std::int64_t>(us));
}

}  // namespace simmer::tuner
