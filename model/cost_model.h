#pragma once

#include <memory>
#include <span>

#include "model/prior.h"
#include "model/query.h"

namespace simmer::model {

/// Learns a logarithm of a time, or of a ratio of times, as observations come in.
///
/// An estimate is the prior's, plus one Bayesian linear correction for each of the query's
/// groups. So a new class or configuration starts from what its implementation is known to do. The
/// deviation is scaled by how far off recent estimates have really been. Not thread-safe.
class CostModel {
 public:
  /// Further features reach only the prior.
  static constexpr std::size_t kMostFeatures = 30;
  /// Of each kind. Beyond this, the one that was observed longest ago is forgotten.
  static constexpr std::size_t kMostGroups = 1024;

  explicit CostModel(std::shared_ptr<const Prior> prior = nullptr);
  ~CostModel();
  CostModel(CostModel&&) noexcept;
  CostModel& operator=(CostModel&&) noexcept;

  /// Takes in the observations of one case, except those that are not finite.
  void observe(std::span<const Observation> observations);
  Estimate predict(const Query& query) const;

  std::size_t group_count() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace simmer::model
