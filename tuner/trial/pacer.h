#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <limits>
#include <utility>

#include "tuner/device/clock.h"

namespace simmer::tuner {

/// Spreads over several steps what trials take from the job, so that no single step is much longer
/// than on stock. They may take a share of the time that passes, and what is saved in that time.
/// For the worker's thread, but for note_step().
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

  /// The job has begun a step, which owes nothing for the last. A kernel's first launch waits until
  /// the GPU has finished the job's step, and such a wait has cost the job nothing.
  void note_step() { step_us_ = clock_.now_us(); }

  /// The job may just have lost that much.
  void spend(double us) {
    forgive_earlier_steps();
    us = std::min(us, clock_.now_us() - known_step_us_);
    credit_us_ = std::min(credit_us_ + take_income_us(), kMostCreditUs + (share_ * us)) - us;
    credit_us_ = std::max(credit_us_, -kMostDebtUs);
  }

  bool may_go_on() {
    forgive_earlier_steps();
    if (share_ < 1 && credit_us_ < 0) {
      credit_us_ = std::min(credit_us_ + take_income_us(), kMostCreditUs);
    }
    return share_ >= 1 || credit_us_ >= 0;
  }

 private:
  void forgive_earlier_steps() {
    if (const double began_us = step_us_; std::exchange(known_step_us_, began_us) != began_us) {
      credit_us_ = std::max(credit_us_, 0.0);
    }
  }

  double take_income_us() {
    const double earned_us = (share_ * clock_.now_us()) + saved_us_();
    return std::max(0.0, earned_us - std::exchange(earned_us_, earned_us));
  }

  const double share_;
  const std::function<double()> saved_us_;
  const Clock clock_;
  std::atomic<double> step_us_ = -std::numeric_limits<double>::infinity();
  double known_step_us_ = step_us_;
  double earned_us_ = share_ * clock_.now_us();
  double credit_us_ = kMostCreditUs;
};

}  // namespace simmer::tuner
