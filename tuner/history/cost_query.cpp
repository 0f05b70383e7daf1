#include "tuner/history/cost_query.h"

#include <algorithm>
#include <cmath>

namespace simmer::tuner {
namespace {

using model::Quantity;

constexpr double kUsualHostUs = 20;
constexpr double kShortestUs = 0.1;
/// A choice turns on a few percent near stock's time, and hardly on whether a loser takes three or
/// five times as long. So the model sees logarithms of ratios squeezed beyond this.
constexpr double kFineRange = 0.1;

double squeezed(double log_ratio) { return kFineRange * std::asinh(log_ratio / kFineRange); }

double unsqueezed(double value) {
  constexpr double kMostLogRatio = 6;
  return std::clamp(kFineRange * std::sinh(value / kFineRange), -kMostLogRatio, kMostLogRatio);
}

double ratio_at(const model::Estimate& estimate, double deviations) {
  return std::exp(unsqueezed(estimate.mean + (deviations * estimate.deviation)));
}

/// Of the product of two independent ratios.
model::Estimate product_of(const model::Estimate& one, const model::Estimate& other) {
  const auto stretch = [](double value) {
    return std::cosh(squeezed(unsqueezed(value)) / kFineRange);
  };
  const double mean = squeezed(unsqueezed(one.mean) + unsqueezed(other.mean));
  return {mean,
          std::hypot(one.deviation * stretch(one.mean), other.deviation * stretch(other.mean)) /
              stretch(mean)};
}

/// What can be said of a case of any op, and of how it suits the card.
Features general_features(const Case& c, const Work& work, const Card& card) {
  const auto log2 = [](double value) {
    return static_cast<float>(std::log2(std::max(value, 1e-6)));
  };
  const auto inputs = static_cast<double>(std::ranges::count_if(c.inputs, &TensorSpec::defined));
  const at::ScalarType dtype = c.inputs.empty() ? at::kFloat : c.inputs.front().dtype;
  constexpr int kNames = 1024;
  return {(log2(work.bytes) - 26) / 4,
          log2(card.arithmetic_us(work) / std::max(card.traffic_us(work), 1e-6)) / 4,
          log2(card.tensor_flops_per_us / card.bytes_per_us) - 8, log2(1 + inputs) - 1,
          static_cast<float>(dtype == at::kFloat), static_cast<float>(dtype == at::kHalf),
          // Trees tell the ops of a family apart by it.
          static_cast<float>(model::group_id(c.op->name()) % kNames) / kNames};
}

Pace pace_of(const cache::Finding& finding) {
  return {std::max(finding.device_us, kShortestUs), std::max(finding.host_us, kShortestUs)};
}

bool is_timed(const cache::Finding& finding) {
  return finding.verdict != cache::Verdict::kRejected && finding.device_us > 0;
}

}  // namespace

Pace Forecast::beside(const Pace& other, double deviations) const {
  return {other.device_us * ratio_at(device, deviations),
          other.host_us * ratio_at(host, deviations)};
}

Forecast Forecast::then(const Forecast& further) const {
  return {product_of(device, further.device), product_of(host, further.host)};
}

struct CostQuery::Description {
  model::Groups device;
  model::Groups host;
  c10::SmallVector<float, 2 * model::CostModel::kMostFeatures> features;
  model::Quantity quantity;

  Forecast forecast(const model::CostModel& model) const {
    return {model.predict({device, features, quantity}), model.predict({host, features, quantity})};
  }
};

// Another architecture runs other kernels, so the family's name includes it.
CostQuery::CostQuery(const Classified& subject, const Card& card)
    : subject_(subject),
      family_(model::group_id(subject.c.op->family(),
                              model::group_id(std::to_string(card.capability)))),
      shared_(subject.c.op->features(subject.c)) {
  const Work work = subject.c.op->work(subject.c);
  floor_us_ = card.floor_us(work);
  shared_.push_back(static_cast<float>(std::log2(floor_us_) - 6) / 4);
  if (card.capability > 0) {
    general_ = general_features(subject.c, work, card);
  }
}

CostQuery::Description CostQuery::describe(const Candidate& candidate, Quantity quantity) const {
  Description description{.quantity = quantity};
  const std::uint64_t implementation =
      model::group_id(quantity == Quantity::kVariation ? "variation" : "",
                      model::group_id(candidate.implementation_name(), family_));
  description.device = {implementation, model::group_id(subject_.class_text, implementation),
                        model::group_id(candidate.configuration.text(), implementation)};
  std::ranges::transform(description.device, description.host.begin(),
                         [](std::uint64_t group) { return model::group_id("host", group); });
  description.features.append(shared_);
  if (!candidate.is_stock()) {
    description.features.append(
        candidate.implementation->features(subject_.c, candidate.configuration));
  }
  description.features.append(general_);
  return description;
}

std::vector<model::Observation> CostQuery::observations(const std::vector<Result>& results) const {
  const auto first_timed = [&](const Implementation* implementation) {
    return std::ranges::find_if(results, [&](const Result& result) {
      return result.candidate.implementation == implementation && is_timed(result.finding);
    });
  };
  if (first_timed(nullptr) == results.end()) {
    return {};
  }
  std::vector<model::Observation> observations;
  const auto add = [&](const Candidate& candidate, Quantity quantity, const Pace& pace,
                       const Pace& other) {
    const Description about = describe(candidate, quantity);
    const std::vector<float> features(about.features.begin(), about.features.end());
    const auto value = [&](double ratio) {
      return quantity == Quantity::kTime ? std::log(ratio) : squeezed(std::log(ratio));
    };
    observations.push_back(
        {about.device, features, value(pace.device_us / other.device_us), quantity});
    observations.push_back({about.host, features, value(pace.host_us / other.host_us), quantity});
  };
  const Pace stock = pace_of(first_timed(nullptr)->finding);
  add({}, Quantity::kTime, stock, {floor_us_, kUsualHostUs});
  for (const auto& [candidate, finding] : results) {
    if (candidate.is_stock() || !is_timed(finding)) {
      continue;
    }
    const cache::Finding& usual = first_timed(candidate.implementation)->finding;
    if (&finding == &usual) {
      add({candidate.implementation}, Quantity::kRatio, pace_of(finding), stock);
    }
    if (candidate.configuration != Configuration()) {
      add(candidate, Quantity::kVariation, pace_of(finding), pace_of(usual));
    }
  }
  return observations;
}

Pace CostQuery::stock(const model::CostModel& model) const {
  const auto [device, host] = describe({}, Quantity::kTime).forecast(model);
  return {floor_us_ * std::exp(device.mean), kUsualHostUs * std::exp(host.mean)};
}

Forecast CostQuery::forecast(const model::CostModel& model, const Candidate& candidate) const {
  const Forecast usual = describe({candidate.implementation}, Quantity::kRatio).forecast(model);
  return candidate.configuration == Configuration() ? usual
                                                    : usual.then(variation(model, candidate));
}

Forecast CostQuery::variation(const model::CostModel& model, const Candidate& candidate) const {
  return describe(candidate, Quantity::kVariation).forecast(model);
}

}  // namespace simmer::tuner
