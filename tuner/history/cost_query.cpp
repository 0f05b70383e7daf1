#include "tuner/history/cost_query.h"

#include <algorithm>
#include <cmath>

namespace simmer::tuner {
namespace {

constexpr double kUsualHostUs = 20;
constexpr double kShortestUs = 0.1;
/// A choice turns on a few percent near stock's time, and hardly on whether a loser takes three or
/// five times as long. So the model sees logarithms of ratios squeezed beyond this.
constexpr double kFineRange = 0.1;

double squeezed(double us, double stock_us) {
  return kFineRange * std::asinh(std::log(us / stock_us) / kFineRange);
}

double ratio_at(const model::Estimate& estimate, double deviations) {
  constexpr double kMostLogRatio = 6;
  const double value = estimate.mean + (deviations * estimate.deviation);
  return std::exp(
      std::clamp(kFineRange * std::sinh(value / kFineRange), -kMostLogRatio, kMostLogRatio));
}

Pace pace_of(const cache::Finding& finding) {
  return {std::max(finding.device_us, kShortestUs), std::max(finding.host_us, kShortestUs)};
}

bool is_timed(const cache::Finding& finding) {
  return finding.verdict != cache::Verdict::kRejected && finding.device_us > 0;
}

}  // namespace

Pace Forecast::beside(const Pace& stock, double deviations) const {
  return {stock.device_us * ratio_at(device, deviations),
          stock.host_us * ratio_at(host, deviations)};
}

struct CostQuery::Description {
  model::Groups device;
  model::Groups host;
  c10::SmallVector<float, model::CostModel::kMostFeatures> features;
};

CostQuery::CostQuery(const Classified& subject, const Processor& processor)
    : subject_(subject),
      family_(model::group_id(subject.c.op->family())),
      floor_us_(processor.floor_us(subject.c.op->work(subject.c))),
      shared_(subject.c.op->features(subject.c)) {}

CostQuery::Description CostQuery::describe(const Candidate& candidate) const {
  Description description;
  const std::uint64_t implementation = model::group_id(candidate.implementation_name(), family_);
  description.device = {implementation, model::group_id(subject_.class_text, implementation),
                        model::group_id(candidate.configuration.text(), implementation)};
  std::ranges::transform(description.device, description.host.begin(),
                         [](std::uint64_t group) { return model::group_id("host", group); });
  description.features.append(shared_);
  description.features.push_back(static_cast<float>(std::log2(floor_us_) - 6) / 4);
  if (!candidate.is_stock()) {
    description.features.append(
        candidate.implementation->features(subject_.c, candidate.configuration));
  }
  return description;
}

std::vector<model::Observation> CostQuery::observations(const std::vector<Result>& results) const {
  const auto found = std::ranges::find(results, Candidate{}, &Result::candidate);
  if (found == results.end() || !is_timed(found->finding)) {
    return {};
  }
  const Pace stock = pace_of(found->finding);
  std::vector<model::Observation> observations;
  for (const auto& [candidate, finding] : results) {
    if (!is_timed(finding)) {
      continue;
    }
    const Description about = describe(candidate);
    const std::vector<float> features(about.features.begin(), about.features.end());
    const auto [device_us, host_us] = pace_of(finding);
    const bool is_stock = candidate.is_stock();
    observations.push_back(
        {about.device, features,
         is_stock ? std::log(device_us / floor_us_) : squeezed(device_us, stock.device_us),
         is_stock});
    observations.push_back(
        {about.host, features,
         is_stock ? std::log(host_us / kUsualHostUs) : squeezed(host_us, stock.host_us), is_stock});
  }
  return observations;
}

Pace CostQuery::stock(const model::CostModel& model) const {
  const Description about = describe({});
  return {floor_us_ * std::exp(model.predict({about.device, about.features, true}).mean),
          kUsualHostUs * std::exp(model.predict({about.host, about.features, true}).mean)};
}

Forecast CostQuery::forecast(const model::CostModel& model, const Candidate& candidate) const {
  const Description about = describe(candidate);
  return {model.predict({about.device, about.features}),
          model.predict({about.host, about.features})};
}

}  // namespace simmer::tuner
