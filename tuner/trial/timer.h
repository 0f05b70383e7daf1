#pragma once

#include <random>
#include <span>

#include "tuner/trial/slot.h"
#include "tuner/trial/trial_context.h"
#include "tuner/trial/trial_entry.h"

namespace simmer::tuner {

/// Times plans for one case against one another. The tuner and `simmer bench` both use it, so the
/// cost model is fitted on the same kind of readings as it later gets.
class Timer {
 public:
  /// In a job, whose device it borrows in slots. `guess_us` stands in for the time of an entry
  /// without readings.
  Timer(const Case& c, Operands& operands, double guess_us, Slot& slot, TrialContext& context)
      : case_(c), operands_(operands), guess_us_(guess_us), slot_(&slot), context_(context) {}
  /// On a device that has nothing else to do.
  Timer(const Case& c, Operands& operands, TrialContext& context)
      : case_(c), operands_(operands), context_(context) {}

  /// Adds one reading to each entry in every lap. Throws Interrupted if no slot stays undisturbed.
  void run_laps(std::span<TrialEntry* const> entries, int laps);
  /// The same for at least `fewest_laps`, and more if they are cheap.
  void run(std::span<TrialEntry* const> entries, int fewest_laps);

 private:
  double device_guess_us(const TrialEntry& entry) const;
  /// False if the job disturbed it, in which case no reading is added.
  bool time(const std::vector<TrialEntry*>& order);

  const Case& case_;
  Operands& operands_;
  double guess_us_ = 0;
  Slot* slot_ = nullptr;
  TrialContext& context_;
  std::mt19937_64 random_{std::random_device{}()};
  std::vector<std::unique_ptr<Event>> events_;
};

}  // namespace simmer::tuner
