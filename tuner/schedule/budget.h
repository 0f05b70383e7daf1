#pragma once

#include <algorithm>
#include <cmath>

#include "tuner/device/clock.h"

namespace simmer::tuner {

/// The budget: tuning may put the job behind stock by one second plus a share of its time so far,
/// and may also spend what it has won.
struct Budget {
  static constexpr double kCreditUs = kSecond;

  double percent = 0;
  double elapsed_us = 0;
  double saved_us = 0;
  double spent_us = 0;

  double allowance_us() const { return kCreditUs + (elapsed_us * percent / 100); }
  double balance_us() const { return allowance_us() + saved_us - spent_us; }
};

/// Shares one budget among synchronous ranks, which wait for the slowest, without a word between
/// them. They tune in bursts that start together by the time of day. Within a burst the job loses
/// at most all their costs, and at most the time that passes.
class RankSchedule {
 public:
  static constexpr double kPeriodUs = 4 * kSecond;

  explicit RankSchedule(int ranks) : ranks_(ranks) {}

  /// What the job may have lost to a trial of each rank.
  double charge_us(double cost_us, double duration_us) const {
    return std::clamp(duration_us, cost_us, cost_us * ranks_);
  }

  /// The budget has run out.
  void pause(double time_of_day_us) {
    if (ranks_ > 1) {
      resume_us_ = (std::floor(time_of_day_us / kPeriodUs) + 1) * kPeriodUs;
    }
  }

  bool is_paused(double time_of_day_us) const {
    // The clock may have been set back.
    return time_of_day_us < resume_us_ && time_of_day_us >= resume_us_ - kPeriodUs;
  }

 private:
  int ranks_;
  double resume_us_ = 0;
};

}  // namespace simmer::tuner
