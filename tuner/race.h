#pragma once

#include <random>
#include <span>

#include "tuner/contender.h"
#include "tuner/slot.h"
#include "tuner/trial_context.h"

namespace simmer::tuner {

/// Times plans for one case against one another, in slots.
class Race {
 public:
  /// `guess_us` stands in for the time of a contender without readings.
  Race(const Case& c, Operands& operands, double guess_us, Slot& slot, TrialContext& context)
      : case_(c), operands_(operands), guess_us_(guess_us), slot_(slot), context_(context) {}

  /// Adds at least `fewest_laps` readings to each contender, and more if they are cheap. Throws
  /// Interrupted if no slot stays undisturbed.
  void run(std::span<Contender* const> contenders, int fewest_laps);

 private:
  double device_guess_us(const Contender& contender) const;
  bool time_in_slot(const std::vector<Contender*>& order);

  const Case& case_;
  Operands& operands_;
  double guess_us_;
  Slot& slot_;
  TrialContext& context_;
  std::mt19937_64 random_{std::random_device{}()};
  std::vector<std::unique_ptr<Marker>> markers_;
};

}  // namespace simmer::tuner
