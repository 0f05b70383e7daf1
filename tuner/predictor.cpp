#include "tuner/predictor.h"

#include <c10/util/hash.h>

#include <algorithm>
#include <cmath>

#include "tuner/timing.h"

namespace simmer::tuner {
namespace {

/// A pick must promise this much even one deviation above its estimate.
constexpr double kLeastPredictedGain = 0.03;
constexpr std::size_t kMostTrustedPerClass = 8;
constexpr std::size_t kRecentSetups = 5;

std::string class_key(const Classified& subject) {
  return subject.c.op->family() + " " + subject.class_text;
}

double cost_us(const cache::Finding& finding) {
  return cost_of(finding.device_us, finding.host_us);
}

}  // namespace

/// The model learns stock's time relative to the roofline, and a candidate's relative to stock's.
class Predictor::Query {
 public:
  Query(const Classified& subject, const Processor& processor)
      : subject_(subject),
        floor_us_(processor.floor_us(subject.c.op->work(subject.c))),
        shared_(subject.c.op->features(subject.c)) {
    shared_.push_back(static_cast<float>(std::log2(floor_us_) - 6) / 4);
  }

  double floor_us() const { return floor_us_; }

  /// Valid until the next call.
  model::Subject about(const Candidate& candidate) {
    features_ = shared_;
    if (!candidate.is_stock()) {
      features_.append(candidate.implementation->features(subject_.c, candidate.configuration));
    }
    const auto widest = c10::get_hash(subject_.c.op->family(), candidate.implementation_name());
    const auto in_class = c10::get_hash(widest, subject_.class_text);
    return {{widest, in_class, c10::get_hash(in_class, candidate.configuration.text())}, features_};
  }

 private:
  const Classified& subject_;
  double floor_us_;
  Features shared_;
  Features features_;
};

const Predictor::Class* Predictor::find(const Classified& subject) const {
  const auto found = classes_.find(class_key(subject));
  return found == classes_.end() ? nullptr : &found->second;
}

void Predictor::learn(const Classified& subject, const std::vector<Result>& results) {
  const auto stock = std::ranges::find(results, Candidate{}, &Result::candidate);
  const double stock_us = stock == results.end() ? 0 : cost_us(stock->finding);
  Query query(subject, processor_);
  const std::scoped_lock lock(mutex_);
  Class& known = classes_[class_key(subject)];
  for (const auto& [candidate, finding] : results) {
    if (finding.verdict == cache::Verdict::kRejected) {
      known.failed.insert(candidate.implementation);
      continue;
    }
    if (finding.verdict == cache::Verdict::kPassed && !candidate.is_stock() &&
        candidate.implementation->transfers(candidate.configuration) &&
        std::ranges::count(known.passed, candidate) == 0 &&
        known.passed.size() < kMostTrustedPerClass) {
      known.passed.push_back(candidate);
    }
    if (stock_us > 0 && cost_us(finding) > 0) {
      const double base_us = candidate.is_stock() ? query.floor_us() : stock_us;
      model_.observe(query.about(candidate), std::log(cost_us(finding) / base_us));
      known.is_timed = true;
      auto& setups = known.recent_setups_us[candidate.implementation];
      setups.insert(setups.begin(), finding.setup_us);
      setups.resize(std::min(setups.size(), kRecentSetups));
    }
  }
}

double Predictor::stock_us(const Classified& subject) const {
  Query query(subject, processor_);
  const std::scoped_lock lock(mutex_);
  return query.floor_us() * std::exp(std::max(model_.predict(query.about({})).mean, 0.0));
}

double Predictor::hope(const Classified& subject, const Candidate& candidate) const {
  Query query(subject, processor_);
  const std::scoped_lock lock(mutex_);
  const model::Estimate estimate = model_.predict(query.about(candidate));
  return std::exp(estimate.mean - estimate.deviation);
}

bool Predictor::knows(const Classified& subject) const {
  const std::scoped_lock lock(mutex_);
  const Class* const known = find(subject);
  return known != nullptr && known->is_timed;
}

bool Predictor::trusts(const Classified& subject, const Candidate& candidate) const {
  const std::scoped_lock lock(mutex_);
  const Class* const known = find(subject);
  return known != nullptr && !known->failed.contains(candidate.implementation) &&
         std::ranges::count(known->passed, candidate) > 0;
}

std::vector<Predictor::Pick> Predictor::picks(const Classified& subject, double calls) const {
  const std::scoped_lock lock(mutex_);
  const Class* const known = find(subject);
  if (known == nullptr || known->passed.empty()) {
    return {};
  }
  // The least of them, because the first case also loads libraries and kernels.
  const auto setup_share_us = [&](const Candidate& candidate) {
    const auto found = known->recent_setups_us.find(candidate.implementation);
    return found == known->recent_setups_us.end() || found->second.size() < 2
               ? 0
               : std::ranges::min(found->second) / calls;
  };
  Query query(subject, processor_);
  const double run_us = query.floor_us() * std::exp(model_.predict(query.about({})).mean);
  const double stock_us = run_us + setup_share_us({});
  std::vector<Pick> picks;
  for (const Candidate& candidate : known->passed) {
    if (known->failed.contains(candidate.implementation)) {
      continue;
    }
    const auto [mean, deviation] = model_.predict(query.about(candidate));
    const double setup_us = setup_share_us(candidate);
    if ((run_us * std::exp(mean + deviation)) + setup_us < stock_us * (1 - kLeastPredictedGain)) {
      picks.push_back({candidate, stock_us - (run_us * std::exp(mean)) - setup_us});
    }
  }
  std::ranges::stable_sort(picks, std::greater{}, &Pick::saving_us);
  return picks;
}

}  // namespace simmer::tuner
