#include "model/cost_model.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace simmer::model {
namespace {

constexpr int kSize = CostModel::kMostFeatures + 1;
using Vector = Eigen::Matrix<double, kSize, 1>;
using Covariance = Eigen::Matrix<double, kSize, kSize>;

/// What neither timing noise nor a linear fit explains.
constexpr double kNoiseVariance = 0.05 * 0.05;
/// How far a group's weights are expected to lie from those of the group around it.
constexpr std::array kPriorVariance{0.2 * 0.2, 0.1 * 0.1, 0.03 * 0.03};

Vector with_intercept(std::span<const float> features) {
  Vector x = Vector::Zero();
  x[0] = 1;
  std::ranges::copy(features.first(std::min(features.size(), CostModel::kMostFeatures)),
                    x.begin() + 1);
  return x;
}

struct Regression {
  explicit Regression(double prior_variance)
      : covariance(Covariance::Identity() * prior_variance) {}

  void observe(const Vector& x, double y) {
    const Vector gain = covariance * x;
    covariance -= gain * gain.transpose() / (kNoiseVariance + x.dot(gain));
    evidence += x * (y / kNoiseVariance);
  }

  Covariance covariance;
  Vector evidence = Vector::Zero();
};

}  // namespace

struct CostModel::Groups {
  std::unordered_map<std::uint64_t, Regression> regressions;
};

CostModel::CostModel() : groups_(std::make_unique<Groups>()) {}
CostModel::~CostModel() = default;
CostModel::CostModel(CostModel&&) noexcept = default;
CostModel& CostModel::operator=(CostModel&&) noexcept = default;

void CostModel::observe(const Subject& subject, double log_ratio) {
  const Vector x = with_intercept(subject.features);
  if (!std::isfinite(log_ratio) || !x.allFinite()) {
    return;
  }
  auto& regressions = groups_->regressions;
  for (std::size_t level = 0; level < subject.groups.size(); ++level) {
    const std::uint64_t group = subject.groups[level];
    if (regressions.size() < kMostGroups || regressions.contains(group)) {
      regressions.try_emplace(group, kPriorVariance[level]).first->second.observe(x, log_ratio);
    }
  }
}

Estimate CostModel::predict(const Subject& subject) const {
  const Vector x = with_intercept(subject.features);
  Vector weights = Vector::Zero();
  double variance = kNoiseVariance;
  for (std::size_t level = 0; level < subject.groups.size(); ++level) {
    const auto found = groups_->regressions.find(subject.groups[level]);
    if (found == groups_->regressions.end()) {
      variance += kPriorVariance[level] * x.squaredNorm();
      continue;
    }
    const Regression& regression = found->second;
    weights = regression.covariance * (weights / kPriorVariance[level] + regression.evidence);
    variance += x.dot(regression.covariance * x);
  }
  return {weights.dot(x), std::sqrt(variance)};
}

}  // namespace simmer::model
