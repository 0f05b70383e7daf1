#pragma once

#include "tuner/clock.h"

namespace simmer::tuner {

/// The budget: tuning may put the job behind stock by one second plus a share of its time so far,
/// and may also spend what it has won.
struct Ledger {
  static constexpr double kCreditUs = kSecond;

  double percent = 0;
  double elapsed_us = 0;
  double saved_us = 0;
  double spent_us = 0;

  double balance_us() const {
    return kCreditUs + (elapsed_us * percent / 100) + saved_us - spent_us;
  }
};

}  // namespace simmer::tuner
