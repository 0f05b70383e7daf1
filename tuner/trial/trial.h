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

/// Finds the fastest valid way to serve one case, inside Processor::run_trial.
///
/// Timing comes first and validation second, because only a would-be winner needs it. Throws as
/// Validator does.
class Trial {
 public:
  enum class Data : std::uint8_t { kGenerated, kAlsoTheJobs };

  /// `tried` is the state's case, or a smaller one of its class that stands in for it.
  Trial(CaseState& state, const Case& tried, Data data, TrialContext& context,
        const RecordIndex& records, const Predictor& predictor, cache::CrashLog& crash_log);

  /// The index of the winner among entries(), where stock is the first.
  std::size_t run(const std::vector<const Implementation*>& implementations);
  Rejection validate(const Candidate& candidate);
  /// The same, but the job's data is fetched while the probes run, which takes more memory.
  Rejection validate_in_haste(const Candidate& candidate);
  /// The candidate that the model expects to win, if it is confident of one. Nothing is launched.
  std::optional<Predictor::Pick> favourite(
      const std::vector<const Implementation*>& implementations);

  /// The greatest of the errors since the last call, each over its limit.
  double take_error_to_limit();

  const Case& tried() const { return subject_.c; }
  const std::vector<TrialEntry>& entries() const { return entries_; }

 private:
  bool is_stand_in() const { return subject_.c != state_.c; }
  bool serves(const TrialEntry& entry) const {
    return entry.candidate == state_.choices.newest().choice.candidate;
  }
  void add_candidates(const Implementation& implementation);
  /// Returns those that can be timed.
  std::vector<TrialEntry*> make_ready(std::vector<TrialEntry*> wanted, const Shadow& data);
  void time(Timer& timer, const std::vector<TrialEntry*>& entries, int fewest_laps);
  void time_all();
  std::vector<TrialEntry*> finalists();
  Rejection validate(const Candidate& candidate, const Plan& plan, bool has_passed_probes = false);
  /// Null unless the candidate has passed the probes in a preview.
  const cache::Finding* preview_of(const Candidate& candidate) const;
  bool passes(TrialEntry& entry);
  void earn_trust();
  std::size_t pick_winner();

  CaseState& state_;
  Classified subject_;
  Data data_;
  TrialContext& context_;
  const Predictor& predictor_;
  CrashGuard crash_guard_;
  Validator validator_;
  std::optional<ResolvedRecord> past_;
  std::vector<TrialEntry> entries_;
};

}  // namespace simmer::tuner
