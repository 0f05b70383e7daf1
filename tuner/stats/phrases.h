#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "tuner/device/clock.h"
#include "tuner/stats/log.h"

namespace simmer::tuner {

/// "850 us", "12.3 ms", "4.1 s".
inline std::string duration_text(double us) {
  if (std::abs(us) >= kSecond) {
    return log::number(us / kSecond) + " s";
  }
  return std::abs(us) >= kMillisecond ? log::number(us / kMillisecond) + " ms"
                                      : log::number(us) + " us";
}

inline std::string duration_text_ns(std::int64_t ns) {
  return duration_text(static_cast<double>(ns) / 1e3);
}

/// "1 case", "2 cases".
inline std::string counted(std::int64_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

}  // namespace simmer::tuner
