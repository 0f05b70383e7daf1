#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tuner/trial/timing.h"

namespace simmer::tuner {

/// What Simmer does for the job's typical step. Plain statistics on numbers.
struct Gain {
  /// From blocks of steps that Simmer and stock served in turn, Simmer first. None may be empty.
  static Gain of(std::span<const Timing> blocks);

  double speedup() const { return stock_step_us / step_us; }

  double step_us = 0;
  double stock_step_us = 0;
  /// Of the speed-up, at a confidence of about 95%.
  double uncertainty = 0;
  /// Stock is faster beyond doubt.
  bool is_loss = false;
};

enum class WhyUnmeasured : std::uint8_t {
  kTooShort,
  kOff,
  kWouldChangeBits,
  kNoSteps,
  kStepsDiffer,
  kNoMemory,
};

struct Measurement {
  std::optional<Gain> gain;  // the latest
  double age_us = 0;         // the job's, at that time
  WhyUnmeasured why_not = WhyUnmeasured::kTooShort;
};

}  // namespace simmer::tuner
