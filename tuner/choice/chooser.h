#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "references/core/registry.h"
#include "tuner/choice/case_state.h"
#include "tuner/history/record_index.h"
#include "tuner/settings.h"
#include "tuner/trial/crash_guard.h"

namespace simmer::tuner {

/// A frozen job cannot make the choice that its bundle holds. This alone ends a job, since with
/// another choice its ranks would part in silence.
class Unrepeatable : public std::runtime_error {
 public:
  explicit Unrepeatable(const std::string& cause)
      : std::runtime_error("simmer: " + explanation(cause)) {}

  static std::string explanation(const std::string& cause) {
    return "a frozen job must follow its bundle, but " + cause;
  }
};

/// How a case is to be served on what is known now.
struct Decision {
  Choice choice;
  bool is_final = false;   // a trial would add nothing
  bool is_stored = false;  // the choice comes from an earlier run
  bool may_improve_with_wait = false;
  Obstacle obstacle = Obstacle::kNone;
};

/// Chooses without a trial: the user's forced implementation, else a recorded winner, else the
/// model's pick, else stock. Thread-safe.
class Chooser {
 public:
  Chooser(const Settings& settings, const Registry& registry, ServingCrashGuard& crash_guard)
      : settings_(settings), registry_(registry), crash_guard_(crash_guard) {}

  /// False while the forced implementation has not been added.
  bool is_forced(const Op& op) const;
  /// Only outside a trial, since a plan may have to be warmed up in one.
  Decision decide(const CaseState& state, const RecordIndex& records, const Predictor& predictor,
                  Wait wait) const;

 private:
  using Implementations = std::vector<const Implementation*>;

  bool may_serve(const CaseState& state, const Candidate& candidate,
                 const Implementations& eligible) const;
  Decision forced(const CaseState& state, const Implementations& eligible) const;
  std::optional<Decision> borrowed(const CaseState& state, const RecordIndex& records,
                                   const Implementations& eligible, Wait wait) const;
  std::optional<Decision> recorded(const CaseState& state,
                                   const std::optional<ResolvedRecord>& past,
                                   const Implementations& eligible, Wait wait) const;
  Decision predicted(const CaseState& state, const Predictor& predictor,
                     const Implementations& eligible, Wait wait) const;

  const Settings& settings_;
  const Registry& registry_;
  ServingCrashGuard& crash_guard_;
};

}  // namespace simmer::tuner
