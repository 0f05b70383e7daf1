#include "tools/costs/pickers.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace simmer::costs {
namespace {

bool transfers(const tuner::Candidate& candidate) {
  return candidate.is_stock() || candidate.implementation->transfers(candidate.configuration);
}

}  // namespace

tuner::Predictor& ModelPicker::predictor(const TimedCase& timed) {
  return predictors_.try_emplace(timed.card, *timed.card, prior_).first->second;
}

void ModelPicker::trust(const TimedCase& timed, bool only_defaults) {
  std::vector<tuner::Result> verdicts;
  for (std::size_t i = 0; i < timed.offered; ++i) {
    if (!only_defaults || timed.is_default(i)) {
      verdicts.push_back(
          {timed.results[i].candidate, {.verdict = timed.results[i].finding.verdict}});
    }
  }
  predictor(timed).learn(timed.classified(), verdicts);
}

std::size_t ModelPicker::pick(const TimedCase& timed) {
  std::size_t picked = 0;
  bool passed_one_over = false;
  for (const auto& [candidate, saving_us, setup_saving_us] :
       predictor(timed).picks(timed.classified(), std::numeric_limits<double>::infinity())) {
    if (timed.index_of(candidate) < timed.results.size()) {
      picked = timed.index_of(candidate);
      break;
    }
    passed_one_over |= std::ranges::count(timed.refused, candidate.name()) == 0;
  }
  untimed_ += passed_one_over ? 1 : 0;
  return picked;
}

std::size_t ModelPicker::pick_or_preview(const TimedCase& timed) {
  const int untimed = untimed_;
  const std::size_t picked = pick(timed);
  untimed_ = untimed;
  if (picked != 0) {
    return picked;
  }
  std::vector<tuner::Candidate> defaults;
  for (std::size_t i = 1; i < timed.offered; ++i) {
    if (timed.is_default(i)) {
      defaults.push_back(timed.results[i].candidate);
    }
  }
  const auto favourite = predictor(timed).favourite(timed.classified(), std::move(defaults));
  return favourite ? pick_if_timed(favourite->candidate, timed) : 0;
}

std::size_t pick_like_nearest(const Cases& known, const TimedCase& timed) {
  const Features here = timed.c.op->features(timed.c);
  const TimedCase& nearest = *std::ranges::min(known, {}, [&](const TimedCase* other) {
    const Features there = other->c.op->features(other->c);
    double distance = std::pow(std::log2(timed.floor_us / other->floor_us) / 4, 2);
    for (std::size_t i = 0; i < std::min(here.size(), there.size()); ++i) {
      distance += std::pow(here[i] - there[i], 2);
    }
    return std::pair(other->class_text != timed.class_text, distance);
  });
  std::size_t best = 0;
  for (std::size_t i = 1; i < nearest.results.size(); ++i) {
    const tuner::Candidate& candidate = nearest.results[i].candidate;
    if (nearest.cost_us(i) < nearest.cost_us(best) && transfers(candidate) &&
        timed.index_of(candidate) < timed.results.size()) {
      best = i;
    }
  }
  return timed.index_of(nearest.results[best].candidate);
}

std::size_t pick_with_hindsight(const TimedCase& timed) {
  std::size_t best = 0;
  for (std::size_t i = 1; i < timed.results.size(); ++i) {
    best =
        timed.cost_us(i) < timed.cost_us(best) && transfers(timed.results[i].candidate) ? i : best;
  }
  return best;
}

tuner::Candidate best_for_all(const Cases& known) {
  std::map<std::string, double> log_gains;
  std::map<std::string, tuner::Candidate> candidates;
  for (const TimedCase* timed : known) {
    for (std::size_t i = 0; i < timed->results.size(); ++i) {
      if (const tuner::Candidate& candidate = timed->results[i].candidate; transfers(candidate)) {
        log_gains[candidate.name()] += std::log(timed->cost_us(0) / timed->cost_us(i));
        candidates[candidate.name()] = candidate;
      }
    }
  }
  return candidates.at(std::ranges::max_element(log_gains, {}, [](const auto& entry) {
                         return entry.second;
                       })->first);
}

std::size_t pick_if_timed(const tuner::Candidate& candidate, const TimedCase& timed) {
  const std::size_t index = timed.index_of(candidate);
  return index < timed.results.size() ? index : 0;
}

}  // namespace simmer::costs
