#pragma once

#include "tools/costs/timings.h"

// Ways to choose for a case that has had no trial. Each returns an index into the case's results,
// and never a configuration that may not serve on a prediction.

namespace simmer::costs {

/// The library's own choice. As in a job, each card learns and trusts by itself.
class ModelPicker {
 public:
  explicit ModelPicker(std::shared_ptr<const model::Prior> prior) : prior_(std::move(prior)) {}

  /// Takes in the case's times and what has passed on it.
  void learn(const TimedCase& timed) { predictor(timed).learn(timed.classified(), timed.results); }
  /// Takes in only what has passed.
  void trust_winners(const TimedCase& timed) { trust(timed, false); }
  /// As if the defaults had passed on another case of its class. Says nothing about this case.
  void trust_defaults(const TimedCase& timed) { trust(timed, true); }

  std::size_t pick(const TimedCase& timed);
  /// What serves before anything is timed: the pick, or else what a preview validates on the case.
  /// Only that may be a configuration that does not transfer.
  std::size_t pick_or_preview(const TimedCase& timed);
  /// How often the first choice had not been timed on the case, so that the next was taken.
  int untimed() const { return untimed_; }
  tuner::Predictor& predictor(const TimedCase& timed);

 private:
  void trust(const TimedCase& timed, bool only_defaults);

  std::shared_ptr<const model::Prior> prior_;
  std::map<const tuner::Card*, tuner::Predictor> predictors_;
  int untimed_ = 0;
};

/// What was fastest on the nearest of the known cases, within the class if it has any.
std::size_t pick_like_nearest(const Cases& known, const TimedCase& timed);

/// The limit for all of these: it looks at the timings of the case itself.
std::size_t pick_with_hindsight(const TimedCase& timed);

/// The one candidate that gains most over the known cases, where stock stands in wherever it was
/// not timed.
tuner::Candidate best_for_all(const Cases& known);
std::size_t pick_if_timed(const tuner::Candidate& candidate, const TimedCase& timed);

}  // namespace simmer::costs
