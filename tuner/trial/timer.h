#pragma once

#include <random>
#include <span>

#include "tuner/trial/slot.h"
#include "tuner/trial/trial_context.h"
#include "tuner/trial/trial_entry.h"

namespace simmer::tuner {

/// Times plans for one case against one another, in slots.
class Timer {
 public:
  /// `guess_us` stands in for the time of a contender without readings.
  Timer(const Case& c, Operands& operands, double guess_us, Slot& slot, TrialContext& context)
      : case_(c), operands_(operands), guess_us_(guess_us), slot_(slot), context_(context) {}

  /// Adds at least `fewest_laps` readings to each contender, and more if they are cheap. Throws
  /// Interrupted if no slot stays undisturbed.
  void run(std::span<TrialEntry* const> contenders, int fewest_laps);

 private:
  double device_guess_us(const TrialEntry& contender) const;
  bool time_in_slot(const std::vector<TrialEntry*>& order);

  const Case& case_;
  Operands& operands_;
  double guess_us_;
  Slot& slot_;
  TrialContext& context_;
  std::mt19937_64 random_{std::random_device{}()};
  std::vector<std::unique_ptr<Event>> markers_;
};

}  // namespace simmer::tuner
