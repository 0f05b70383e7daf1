#include "tools/costs/score.h"

#include <cmath>
#include <iomanip>
#include <iostream>
#include <sstream>

namespace simmer::costs {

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

std::string Score::text() const {
  return percent(of_best()) + percent(of_gain()) + percent(harmed());
}

std::string percent(double share) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(1) << std::setw(6) << 100 * share;
  return text.str();
}

void Checklist::require(const std::string& what, bool is_met) {
  std::cout << (is_met ? "  ok:     " : "  FAILED: ") << what << '\n';
  is_met_ = is_met_ && is_met;
}

}  // namespace simmer::costs
