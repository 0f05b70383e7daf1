#include "tools/costs/search_score.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tools/costs/score.h"
#include "tuner/trial/search.h"

namespace simmer::costs {

void SearchScore::add(const TimedCase& timed, const tuner::Predictor& predictor) {
  std::vector<tuner::TrialEntry> contenders;
  double best_us = timed.cost_us(0);
  for (std::size_t i = 0; i < timed.offered; ++i) {
    const auto& [candidate, finding] = timed.results[i];
    contenders.push_back({candidate, timed.is_default(i)});
    if (timed.is_default(i)) {
      contenders.back().timing.add(finding.device_us, finding.host_us);
      best_us = std::min(best_us, timed.cost_us(i));
      ++defaults_;
    } else {
      ++alternatives_;
    }
  }
  for (const auto* chosen : tuner::promising_alternatives(contenders, timed.subject(), predictor)) {
    best_us = std::min(best_us, timed.cost_us(chosen - contenders.data()));
    ++timed_;
  }
  log_share_ += std::log(timed.cost_us(timed.best(timed.offered)) / best_us);
  ++cases_;
}

double SearchScore::of_exhaustive() const { return std::exp(log_share_ / cases_); }

double SearchScore::of_alternatives() const { return timed_ / std::max(alternatives_, 1.0); }

double SearchScore::of_candidates() const {
  return (timed_ + defaults_) / (alternatives_ + defaults_);
}

std::string SearchScore::text() const {
  return percent(of_exhaustive()) + percent(of_alternatives()) + percent(of_candidates());
}

}  // namespace simmer::costs
