#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tuner/device/clock.h"
#include "tuner/stats/counters.h"

namespace simmer::tuner {

/// Tells a watching user how tuning goes: only when there is news, and ever more seldom. For the
/// worker's thread alone.
class Progress {
 public:
  explicit Progress(const Counters& counters) : counters_(counters) {}

  /// The line to print, if one is due. `waiting` cases are still to be tuned.
  std::optional<std::string> line(std::size_t waiting, double now);

 private:
  struct Limiter {
    bool admits(std::int64_t tuned, double now);

    std::int64_t last_tuned = 0;
    double next_us = 0;
    double gap_us = 5 * kSecond;
  };

  const Counters& counters_;
  // Apart, so that the last line of a stretch of tuning is not lost to the one before it.
  Limiter busy_;
  Limiter done_;
};

}  // namespace simmer::tuner
