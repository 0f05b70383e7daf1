#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tuner/case_state.h"
#include "tuner/contender.h"
#include "tuner/probation.h"
#include "tuner/race.h"
#include "tuner/record_book.h"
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
        Probation& probation);

  /// The index of the winner among contenders(), where stock is the first.
  std::size_t run(const std::vector<const Implementation*>& implementations);
  Rejection validate(const Candidate& candidate);

  bool is_stand_in() const { return subject_.c != state_.c; }
  const Case& tried() const { return subject_.c; }
  const std::vector<Contender>& contenders() const { return contenders_; }

 private:
  void enlist(const Implementation& implementation);
  /// Returns those that can be timed.
  std::vector<Contender*> make_ready(std::vector<Contender*> wanted, const Shadow& data);
  void time(Race& race, const std::vector<Contender*>& field, int fewest_laps);
  void time_all();
  std::vector<Contender*> defaults();
  std::vector<Contender*> alternatives();
  std::vector<Contender*> finalists();
  double best_us() const;
  Rejection validate(const Candidate& candidate, const Plan& plan);
  bool passes(Contender& contender);
  void earn_trust();
  std::size_t crown();

  CaseState& state_;
  Classified subject_;
  Data data_;
  TrialContext& context_;
  Probation& probation_;
  Validator validator_;
  std::optional<Recollection> past_;
  std::vector<Contender> contenders_;
};

}  // namespace simmer::tuner
