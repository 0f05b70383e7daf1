#pragma once

#include <array>
#include <charconv>

#include "cache/record.h"

namespace simmer::cache {

/// To five digits. The other twelve are noise, and would be a fifth of the record's bytes.
inline void round_readings(Record& record) {
  const auto round = [](auto&... readings) {
    std::array<char, 32> text{};
    const auto end_of = [&](double reading) {
      return std::to_chars(text.begin(), text.end(), reading, std::chars_format::general, 5).ptr;
    };
    (std::from_chars(text.data(), end_of(readings), readings), ...);
  };
  round(record.speedup, record.calls_per_second, record.floor_us);
  for (Finding& finding : record.findings) {
    round(finding.device_us, finding.host_us, finding.setup_us, finding.predicted_us,
          finding.error_to_limit);
  }
}

}  // namespace simmer::cache
