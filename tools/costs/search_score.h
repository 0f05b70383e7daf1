#pragma once

#include <string>

#include "tools/costs/timings.h"

namespace simmer::costs {

/// The tuner's search among the configurations on offer, against timing them all.
class SearchScore {
 public:
  void add(const TimedCase& timed, const tuner::Predictor& predictor);

  /// The speed of what it finds, as a share of that of the best on offer.
  double of_exhaustive() const;
  /// The share that it times: of the alternatives, and with stock and the defaults counted too.
  double of_alternatives() const;
  double of_candidates() const;
  /// The three shares, as percentages.
  std::string text() const;

 private:
  double cases_ = 0;
  double defaults_ = 0;
  double alternatives_ = 0;
  double timed_ = 0;
  double log_share_ = 0;
};

}  // namespace simmer::costs
