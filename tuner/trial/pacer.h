#pragma once

#include <algorithm>
#include <functional>
#include <utility>

#include "tuner/device/clock.h"

namespace simmer::tuner {

/// Spreads over several steps what trials take from the job, so that no single step is much longer
/// than on stock. They may take a share of the time that passes, and what is saved in that time.
/// For the worker's thread alone.
class Pacer {
 public:
  /// At a third, a step would be 1.5 times as long.
  static constexpr double kLeastShare = 0.28;
  static constexpr double kMostCreditUs = 10 * kMillisecond;
  /// After a longer stall, as for another package's compiler, that step is lost anyway.
  static constexpr double kMostDebtUs = 50 * kMillisecond;

  /// `saved_us` tells the time that Simmer has saved so far.
  Pacer(double budget_percent, std::function<double()> saved_us, Clock clock)
      : share_(std::max(kLeastShare, budget_percent / 100)),
        saved_us_(std::move(saved_us)),
        clock_(clock) {}

  /// The job has just lost that much.
  void spend(double us) {
    credit_us_ = std::min(credit_us_ + take_income_us(), kMostCreditUs + (share_ * us)) - us;
    credit_us_ = std::max(credit_us_, -kMostDebtUs);
  }

  bool may_go_on() {
    if (share_ < 1 && credit_us_ < 0) {
      credit_us_ = std::min(credit_us_ + take_income_us(), kMostCreditUs);
    }
    return share_ >= 1 || credit_us_ >= 0;
  }

 private:
  double take_income_us() {
    const double earned_us = (share_ * clock_.now_us()) + saved_us_();
    return std::max(0.0, earned_us - std::exchange(earned_us_, earned_us));
  }

  const double share_;
  const std::function<double()> saved_us_;
  const Clock clock_;
  double earned_us_ = share_ * clock_.now_us();
  double credit_us_ = kMostCreditUs;
};

}  // namespace simmer::tuner
