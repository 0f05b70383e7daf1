#include "tools/costs/score.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <vector>

#include "tuner/trial/search.h"

namespace simmer::costs {
namespace {

std::string cell_of(double first, double second, double third) {
  return fmt::format(" |{:6.1f}{:6.1f}{:6.1f}", 100 * first, 100 * second, 100 * third);
}

}  // namespace

std::string row_head(const std::string& name, std::size_t cases) {
  return fmt::format("{:21}{:5}", name, cases);
}

void Score::add(const TimedCase& timed, std::size_t picked) {
  constexpr double kHarmfulFactor = 1.05;
  const double stock_us = timed.cost_us(0);
  ++cases_;
  harmed_ += timed.cost_us(picked) > stock_us * kHarmfulFactor ? 1 : 0;
  log_speedup_ += std::log(stock_us / timed.cost_us(picked));
  best_log_speedup_ += std::log(stock_us / timed.cost_us(timed.best(timed.results.size())));
}

double Score::speedup() const { return std::exp(log_speedup_ / cases_); }

double Score::of_best() const { return std::exp((log_speedup_ - best_log_speedup_) / cases_); }

double Score::of_gain() const {
  return best_log_speedup_ > 0
             ? std::expm1(log_speedup_ / cases_) / std::expm1(best_log_speedup_ / cases_)
             : 1;
}

double Score::harmed() const { return static_cast<double>(harmed_) / cases_; }

std::string Score::cell() const { return cell_of(of_best(), of_gain(), harmed()); }

void SearchScore::add(const TimedCase& timed, const tuner::Predictor& predictor) {
  std::vector<tuner::TrialEntry> entries;
  double best_us = timed.cost_us(0);
  for (std::size_t i = 0; i < timed.offered; ++i) {
    const auto& [candidate, finding] = timed.results[i];
    entries.push_back({candidate, timed.is_default(i)});
    if (timed.is_default(i)) {
      entries.back().timing.add(finding.device_us, finding.host_us);
      best_us = std::min(best_us, timed.cost_us(i));
      ++defaults_;
    } else {
      ++alternatives_;
    }
  }
  for (const auto* chosen : tuner::promising_alternatives(entries, timed.classified(), predictor)) {
    best_us = std::min(best_us, timed.cost_us(chosen - entries.data()));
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

std::string SearchScore::cell() const {
  return cell_of(of_exhaustive(), of_alternatives(), of_candidates());
}

void Outcome::add(const TimedCase& timed, std::span<const std::size_t> picked,
                  const tuner::Predictor& predictor) {
  picks.resize(picked.size());
  for (std::size_t i = 0; i < picked.size(); ++i) {
    picks[i].add(timed, picked[i]);
  }
  search.add(timed, predictor);
}

void Outcome::print(const std::string& name) const {
  if (picks.empty()) {
    return;
  }
  std::cout << row_head(name, picks.front().cases());
  for (const Score& score : picks) {
    std::cout << score.cell();
  }
  // NOLINTNEXTLINE(performance-avoid-endl): a row takes seconds
  std::cout << search.cell() << std::endl;
}

void Checklist::require(const std::string& what, bool is_met) {
  std::cout << (is_met ? "  ok:     " : "  FAILED: ") << what << '\n';
  is_met_ = is_met_ && is_met;
}

}  // namespace simmer::costs
