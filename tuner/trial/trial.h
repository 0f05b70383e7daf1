#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tuner/choice/case_state.h"
#include "tuner/history/record_index.h"
#include "tuner/trial/crash_guard.h"
#include "tuner/trial/timer.h"
#include "tuner/trial/trial_entry.h"
#include "tuner/validation/validator.h"

namespace simmer::tuner {

inline std::string title_of(const Case& c) { return c.op->name() + " " + c.text(); }

/// Throws Interrupted unless the case's settings hold. They are process-wide, so under others a
/// trial would compare with another stock.
void require_settings(const Case& c);

/// Finds the fastest valid way to serve one case, inside Processor::run_trial.
///
/// Timing comes first and validation second, because only a would-be winner needs it. Throws as
/// Validator does.
class Trial {
 public:
  enum class Data : std::uint8_t { kGenerated, kAlsoTheJobs };

  /// `tried` is the state's case, or a smaller one of its class that stands in for it.
  Trial(CaseState& state, const Case& tried, Data data, TrialContext& context,
        CrashGuard& probation);

  /// The index of the winner among contenders(), where stock is the first.
  std::size_t run(const std::vector<const Implementation*>& implementations);
  Rejection validate(const Candidate& candidate);

  bool is_stand_in() const { return subject_.c != state_.c; }
  const Case& tried() const { return subject_.c; }
  const std::vector<TrialEntry>& contenders() const { return contenders_; }

 private:
  void enlist(const Implementation& implementation);
  /// Returns those that can be timed.
  std::vector<TrialEntry*> make_ready(std::vector<TrialEntry*> wanted, const Shadow& data);
  void time(Timer& race, const std::vector<TrialEntry*>& field, int fewest_laps);
  void time_all();
  std::vector<TrialEntry*> defaults();
  std::vector<TrialEntry*> alternatives();
  std::vector<TrialEntry*> finalists();
  double best_us() const;
  Rejection validate(const Candidate& candidate, const Plan& plan);
  bool passes(TrialEntry& contender);
  void earn_trust();
  std::size_t crown();

  CaseState& state_;
  Classified subject_;
  Data data_;
  TrialContext& context_;
  CrashGuard& probation_;
  Validator validator_;
  std::optional<ResolvedRecord> past_;
  std::vector<TrialEntry> contenders_;
};

}  // namespace simmer::tuner
