#include "model/cost_model.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace simmer::model {
namespace {

/// The features, a constant and the prior's mean.
constexpr int kMostInputs = CostModel::kMostFeatures + 2;
using Vector = Eigen::Matrix<float, Eigen::Dynamic, 1, Eigen::ColMajor, kMostInputs>;
constexpr std::size_t kLevels = std::tuple_size_v<Groups>;

/// How large a group's correction is expected to be.
struct Spread {
  double offset;
  double slope;
};
using Spreads = std::array<Spread, kLevels>;
constexpr Spreads kWithoutPrior{{{0.3, 0.05}, {0.02, 0.005}, {0.04, 0.015}}};
constexpr Spreads kVariationWithoutPrior{{{0.05, 0.03}, {0.01, 0.005}, {0.06, 0.015}}};
constexpr Spreads kWithPrior{{{0.01, 0.002}, {0.005, 0.002}, {0.005, 0.002}}};
constexpr Spreads kTimeWithPrior{{{0.3, 0.01}, {0.02, 0.002}, kWithPrior[2]}};
/// Those are for a prior with this deviation. One that is less sure gives way sooner.
constexpr double kSurePrior = 0.02;
/// The share of the prior's deviation that is left to noise. The corrections account for the rest.
constexpr double kNoiseInPrior = 0.65;
/// The prior's own weight is learned too, so that a wrong prior can be cancelled.
constexpr double kPriorWeightSpread = 0.1;
/// Without a prior: what neither timing noise nor a linear fit explains.
constexpr double kUsualNoise = 0.05;
constexpr double kUsualNoiseOfVariation = 0.02;

/// A case's share in the running mean of its implementation's surprise.
constexpr double kSurpriseRate = 0.03;
constexpr double kLeastSurprise = 0.5;
/// As a multiple of the usual one: a wild reading must not silence the model for long.
constexpr double kMostSurprise = 4;

/// A query as the corrections see it.
struct Inputs {
  Vector x;
  Estimate prior;
  const Spreads* spreads;
  double doubt = 1;

  Vector first_variances(std::size_t level) const {
    const auto [offset, slope] = (*spreads)[level];
    Vector deviations = Vector::Constant(x.size(), static_cast<float>(slope));
    deviations[0] = static_cast<float>(offset);
    deviations *= static_cast<float>(doubt);
    deviations[1] = static_cast<float>(level == 0 ? kPriorWeightSpread : slope);
    return deviations.cwiseAbs2();
  }
};

}  // namespace

class CostModel::State {
 public:
  /// A Bayesian linear regression on what the prior and the other groups leave unexplained.
  struct Correction {
    Eigen::VectorXf weights;
    Eigen::MatrixXf covariance;
    /// The squared error over the variance that was expected.
    double surprise = 1;
    std::uint64_t last_observed = 0;
  };

  explicit State(std::shared_ptr<const Prior> prior) : prior_(std::move(prior)) {}

  Inputs inputs_of(const Query& query) const {
    const auto prior = prior_ ? prior_->predict(query) : std::nullopt;
    const auto features = query.features.first(std::min(query.features.size(), kMostFeatures));
    Inputs inputs{Vector(features.size() + 2), {0, kUsualNoise}, &kWithoutPrior};
    if (!prior && query.quantity == Quantity::kVariation) {
      inputs.prior.deviation = kUsualNoiseOfVariation;
      inputs.spreads = &kVariationWithoutPrior;
    } else if (prior && query.quantity == Quantity::kTime) {
      inputs.prior = *prior;
      inputs.spreads = &kTimeWithPrior;
    } else if (prior) {
      inputs.prior = *prior;
      inputs.spreads = &kWithPrior;
      inputs.doubt = std::max(1.0, prior->deviation / kSurePrior);
      inputs.prior.deviation *= kNoiseInPrior;
    }
    inputs.x[0] = 1;
    inputs.x[1] = static_cast<float>(inputs.prior.mean);
    std::ranges::copy(features, inputs.x.begin() + 2);
    return inputs;
  }

  /// Before it is scaled by the surprise.
  Estimate estimate(const Groups& groups, const Inputs& inputs) const {
    const Vector& x = inputs.x;
    double mean = inputs.prior.mean;
    double variance = inputs.prior.deviation * inputs.prior.deviation;
    for (std::size_t level = 0; level < kLevels; ++level) {
      if (const Correction* const correction = find(level, groups, inputs)) {
        mean += correction->weights.dot(x);
        variance += std::max(0.0F, x.dot(Vector(correction->covariance * x)));
      } else {
        variance += inputs.first_variances(level).dot(x.cwiseAbs2());
      }
    }
    return {mean, std::sqrt(variance)};
  }

  double surprise(const Groups& groups, const Inputs& inputs) const {
    const Correction* const widest = find(0, groups, inputs);
    return widest == nullptr ? 1 : std::max(widest->surprise, kLeastSurprise);
  }

  void note_surprise(const Groups& groups, const Inputs& inputs, double value, double share) {
    const auto [mean, deviation] = estimate(groups, inputs);
    double& usual = find_or_add(0, groups, inputs).surprise;
    const double surprise = std::min(std::pow((value - mean) / deviation, 2),
                                     kMostSurprise * std::max(usual, kLeastSurprise));
    usual += kSurpriseRate * share * (surprise - usual);
  }

  /// A Kalman step that ignores the covariance between groups.
  void correct(const Groups& groups, const Inputs& inputs, double value) {
    const auto [mean, deviation] = estimate(groups, inputs);
    const auto error = static_cast<float>((value - mean) / deviation);
    for (std::size_t level = 0; level < kLevels; ++level) {
      Correction& correction = find_or_add(level, groups, inputs);
      const Vector gain = correction.covariance * inputs.x / static_cast<float>(deviation);
      correction.weights += gain * error;
      correction.covariance.noalias() -= gain * gain.transpose();
    }
  }

  std::size_t group_count() const {
    return levels_[0].size() + levels_[1].size() + levels_[2].size();
  }

 private:
  const Correction* find(std::size_t level, const Groups& groups, const Inputs& inputs) const {
    const auto found = levels_[level].find(groups[level]);
    return found == levels_[level].end() || found->second.weights.size() != inputs.x.size()
               ? nullptr
               : &found->second;
  }

  Correction& find_or_add(std::size_t level, const Groups& groups, const Inputs& inputs) {
    auto& corrections = levels_[level];
    if (corrections.size() >= kMostGroups && !corrections.contains(groups[level])) {
      corrections.erase(std::ranges::min_element(
          corrections, {}, [](const auto& entry) { return entry.second.last_observed; }));
    }
    Correction& correction = corrections[groups[level]];
    if (correction.weights.size() != inputs.x.size()) {
      correction = {Eigen::VectorXf::Zero(inputs.x.size()),
                    inputs.first_variances(level).asDiagonal()};
    }
    correction.last_observed = ++clock_;
    return correction;
  }

  std::shared_ptr<const Prior> prior_;
  std::array<std::unordered_map<std::uint64_t, Correction>, kLevels> levels_;
  std::uint64_t clock_ = 0;
};

CostModel::CostModel(std::shared_ptr<const Prior> prior)
    : state_(std::make_unique<State>(std::move(prior))) {}
CostModel::~CostModel() = default;
CostModel::CostModel(CostModel&&) noexcept = default;
CostModel& CostModel::operator=(CostModel&&) noexcept = default;

void CostModel::observe(std::span<const Observation> observations) {
  std::vector<std::pair<const Observation*, Inputs>> usable;
  std::unordered_map<std::uint64_t, double> siblings;
  for (const Observation& observation : observations) {
    const Inputs inputs = state_->inputs_of(observation.query());
    if (std::isfinite(observation.value) && inputs.x.allFinite()) {
      usable.emplace_back(&observation, inputs);
      ++siblings[observation.groups.front()];
    }
  }
  // All are judged before any is learned, as they would have been when the case was new.
  for (const auto& [observation, inputs] : usable) {
    const Groups& groups = observation->groups;
    state_->note_surprise(groups, inputs, observation->value, 1 / siblings[groups.front()]);
  }
  for (const auto& [observation, inputs] : usable) {
    state_->correct(observation->groups, inputs, observation->value);
  }
}

Estimate CostModel::predict(const Query& query) const {
  const Inputs inputs = state_->inputs_of(query);
  const auto [mean, deviation] = state_->estimate(query.groups, inputs);
  return {mean, deviation * std::sqrt(state_->surprise(query.groups, inputs))};
}

std::size_t CostModel::group_count() const { return state_->group_count(); }

}  // namespace simmer::model
