#include "tuner/history/predictor.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>

namespace simmer::tuner {
namespace {

/// A pick must still gain if it turns out this many deviations slower than expected. Picks are also
/// ranked by that gain, or the least known configuration would often lead.
constexpr double kCaution = 0.5;
/// And at this many deviations, it may lose no more than a harmless share of stock's time.
constexpr double kSafetyDeviations = 1;
constexpr double kHarmlessShare = 0.03;
/// A favourite must then still take no more than this share of stock's time.
constexpr double kFavouriteRatio = 0.97;
/// The factor by which a case may be more bound by its device, or by its host, than expected.
constexpr double kBalanceDoubt = 1.2;
/// The share of the best time that timing one more candidate must be expected to win.
constexpr double kLeastExpectedGain = 0.01;
/// Each costs a prediction on the job's thread.
constexpr std::size_t kMostTrustedPerClass = 4;
constexpr std::size_t kRecentSetups = 5;

std::string class_key(const Classified& subject) {
  return subject.c.op->family() + " " + subject.class_text;
}

/// Whether the device or the host sets the pace is unsure too, so both times count near a tie.
double expected_saving_us(const Forecast& forecast, const Pace& stock, double deviations) {
  const Pace own = forecast.beside(stock, deviations);
  double sum_us = 0;
  for (const double factor : {1 / kBalanceDoubt, 1.0, kBalanceDoubt}) {
    const auto cost_us = [&](const Pace& pace) {
      return cost_of(pace.device_us * factor, pace.host_us / factor);
    };
    sum_us += cost_us(stock) - cost_us(own);
  }
  return sum_us / 3;
}

/// The mean of what the candidate wins over `best_us`, where a loss counts as nothing.
double expected_gain_us(const Forecast& forecast, const Pace& usual, double best_us,
                        bool host_computes) {
  // A configuration hardly changes the time of a launch, so a little doubt about that is only
  // noise.
  constexpr double kRealDoubt = 0.7;
  const double host_us = forecast.beside(usual).host_us;
  const bool doubts_host =
      host_computes || forecast.beside(usual, -1).host_us < host_us * kRealDoubt;
  // A normal distribution, in steps of half a deviation.
  constexpr double kStep = 0.5;
  constexpr int kSteps = 6;
  double gain_us = 0;
  for (int step = -kSteps; step <= kSteps; ++step) {
    const double deviations = step * kStep;
    const double chance =
        kStep * std::exp(-deviations * deviations / 2) / std::sqrt(2 * std::numbers::pi);
    Pace pace = forecast.beside(usual, deviations);
    pace.host_us = doubts_host ? pace.host_us : host_us;
    gain_us += chance * std::max(0.0, best_us - pace.cost_us());
  }
  return gain_us;
}

}  // namespace

Predictor::Predictor(const Processor& processor)
    : Predictor(Card::of(processor),
                processor.device().is_cuda() ? model::Prior::shipped() : nullptr) {}

Predictor::Predictor(const Card& card, std::shared_ptr<const model::Prior> prior)
    : card_(card), model_(std::move(prior)) {}

void Predictor::Class::note_pass(const Candidate& candidate) {
  auto found = std::ranges::find(trusted, candidate, &Trusted::candidate);
  if (found == trusted.end()) {
    // The newest of those that have passed least often makes room, so that the first one stays.
    if (trusted.size() >= kMostTrustedPerClass) {
      trusted.pop_back();
    }
    found = trusted.insert(trusted.end(), {candidate});
  }
  ++found->passes;
  std::ranges::stable_sort(trusted, std::greater{}, &Trusted::passes);
}

const Predictor::Class* Predictor::find(const Classified& subject) const {
  const auto found = classes_.find(class_key(subject));
  return found == classes_.end() ? nullptr : &found->second;
}

void Predictor::learn(const Classified& subject, const std::vector<Result>& results,
                      double calls_per_case) {
  const auto observations = CostQuery(subject, card_).observations(results);
  const std::scoped_lock lock(mutex_);
  model_.observe(observations);
  Class& known = classes_[class_key(subject)];
  known.is_timed = known.is_timed || !observations.empty();
  known.calls_per_case = calls_per_case >= 1 ? calls_per_case : known.calls_per_case;
  for (const auto& [candidate, finding] : results) {
    if (finding.verdict == cache::Verdict::kRejected) {
      known.failed.insert(candidate.implementation);
      continue;
    }
    if (finding.verdict == cache::Verdict::kPassed && !candidate.is_stock() &&
        candidate.implementation->transfers(candidate.configuration)) {
      known.note_pass(candidate);
    }
    if (!observations.empty() && finding.device_us > 0) {
      auto& setups = known.recent_setups_us[candidate.implementation];
      setups.insert(setups.begin(), finding.setup_us);
      setups.resize(std::min(setups.size(), kRecentSetups));
    }
  }
}

void Predictor::advise(const Classified& subject, const std::vector<Result>& results) {
  auto observations = CostQuery(subject, card_).observations(results);
  std::erase_if(observations, [](const model::Observation& seen) {
    return seen.quantity == model::Quantity::kTime;
  });
  const std::scoped_lock lock(mutex_);
  model_.observe(observations);
}

double Predictor::stock_us(const Classified& subject) const {
  const CostQuery query(subject, card_);
  const std::scoped_lock lock(mutex_);
  return std::max(query.floor_us(), query.stock(model_).cost_us());
}

double Predictor::expected_us(const Classified& subject, const Candidate& candidate) const {
  if (!knows(subject)) {
    return 0;
  }
  const CostQuery query(subject, card_);
  const std::scoped_lock lock(mutex_);
  const Pace stock = query.stock(model_);
  return (candidate.is_stock() ? stock : query.forecast(model_, candidate).beside(stock)).cost_us();
}

double Predictor::optimistic_ratio(const Classified& subject, const Candidate& candidate,
                                   double deviations) const {
  const CostQuery query(subject, card_);
  const std::scoped_lock lock(mutex_);
  const Pace stock = query.stock(model_);
  return query.forecast(model_, candidate).beside(stock, -deviations).cost_us() / stock.cost_us();
}

bool Predictor::knows(const Classified& subject) const {
  const std::scoped_lock lock(mutex_);
  const Class* const known = find(subject);
  return known != nullptr && known->is_timed;
}

double Predictor::calls_per_case(const Classified& subject) const {
  const std::scoped_lock lock(mutex_);
  const Class* const known = find(subject);
  return known != nullptr ? known->calls_per_case : kInfinity;
}

bool Predictor::has_failed(const Classified& subject, const Implementation& implementation) const {
  const std::scoped_lock lock(mutex_);
  const Class* const known = find(subject);
  return known != nullptr && known->failed.contains(&implementation);
}

bool Predictor::trusts(const Classified& subject, const Candidate& candidate) const {
  const std::scoped_lock lock(mutex_);
  const Class* const known = find(subject);
  return known != nullptr && !known->failed.contains(candidate.implementation) &&
         std::ranges::count(known->trusted, candidate, &Trusted::candidate) > 0;
}

std::vector<Predictor::Pick> Predictor::picks(const Classified& subject, double calls) const {
  const std::scoped_lock lock(mutex_);
  const Class* const known = find(subject);
  if (known == nullptr || known->trusted.empty()) {
    return {};
  }
  // The least of them, because the first case also loads libraries and kernels.
  const auto setup_us = [&](const Candidate& candidate) {
    const auto found = known->recent_setups_us.find(candidate.implementation);
    return found == known->recent_setups_us.end() || found->second.size() < 2
               ? 0
               : std::ranges::min(found->second);
  };
  const CostQuery query(subject, card_);
  const Pace stock = query.stock(model_);
  const double stock_setup_us = setup_us({});
  std::multimap<double, Pick, std::greater<>> by_cautious_saving;
  for (const auto& [candidate, passes] : known->trusted) {
    if (known->failed.contains(candidate.implementation)) {
      continue;
    }
    const Forecast forecast = query.forecast(model_, candidate);
    const double setup_saving_us = stock_setup_us - setup_us(candidate);
    const auto saving_us = [&](double deviations) {
      return expected_saving_us(forecast, stock, deviations) + (setup_saving_us / calls);
    };
    if (saving_us(kCaution) > 0 &&
        saving_us(kSafetyDeviations) > -kHarmlessShare * stock.cost_us()) {
      const double device_saving_us = stock.device_us - forecast.beside(stock).device_us;
      by_cautious_saving.emplace(saving_us(kCaution),
                                 Pick{candidate, device_saving_us, setup_saving_us});
    }
  }
  std::vector<Pick> picks;
  for (const auto& [cautious_saving_us, pick] : by_cautious_saving) {
    picks.push_back(pick);
  }
  return picks;
}

std::optional<Predictor::Pick> Predictor::favourite(const Classified& subject,
                                                    std::vector<Candidate> others) const {
  const CostQuery query(subject, card_);
  const std::scoped_lock lock(mutex_);
  if (const Class* const known = find(subject)) {
    std::ranges::transform(known->trusted, std::back_inserter(others), &Trusted::candidate);
    std::erase_if(others,
                  [&](const Candidate& one) { return known->failed.contains(one.implementation); });
  }
  const Pace stock = query.stock(model_);
  std::optional<Pick> best;
  double best_us = stock.cost_us() * kFavouriteRatio;
  for (const Candidate& candidate : others) {
    const Forecast forecast = query.forecast(model_, candidate);
    if (const double us = forecast.beside(stock, kSafetyDeviations).cost_us(); us < best_us) {
      best_us = us;
      best = {candidate, stock.device_us - forecast.beside(stock).device_us};
    }
  }
  return best;
}

std::vector<std::size_t> Predictor::worth_timing(const Classified& subject,
                                                 std::span<const Alternative> untimed,
                                                 double best_us) const {
  const CostQuery query(subject, card_);
  std::vector<double> gains_us;
  std::vector<std::size_t> worthwhile;
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < untimed.size(); ++i) {
    gains_us.push_back(expected_gain_us(query.variation(model_, untimed[i].candidate),
                                        untimed[i].usual, best_us, card_.capability == 0));
    if (gains_us.back() > kLeastExpectedGain * best_us) {
      worthwhile.push_back(i);
    }
  }
  std::ranges::stable_sort(worthwhile, std::greater{}, [&](std::size_t i) { return gains_us[i]; });
  return worthwhile;
}

}  // namespace simmer::tuner
