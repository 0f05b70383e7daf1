#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

namespace simmer::model {

/// What a time is asked or known for.
struct Subject {
  /// Identifiers of ever narrower groups: an implementation, that implementation on one class of
  /// cases, and one configuration of it there.
  std::array<std::uint64_t, 3> groups;
  /// The same meaning and order throughout the widest group.
  std::span<const float> features;
};

/// A normal distribution.
struct Estimate {
  double mean = 0;
  double deviation = 0;
};

/// Learns the logarithm of a ratio of times, one observation at a time.
///
/// Each group has a Bayesian linear regression whose prior is the fit of the group around it, so a
/// new class or configuration starts from what its implementation is known to do. Not thread-safe.
class CostModel {
 public:
  static constexpr std::size_t kMostFeatures = 15;
  /// Beyond this, new groups are served by the ones around them.
  static constexpr std::size_t kMostGroups = 8192;

  CostModel();
  ~CostModel();
  CostModel(CostModel&&) noexcept;
  CostModel& operator=(CostModel&&) noexcept;

  void observe(const Subject& subject, double log_ratio);
  Estimate predict(const Subject& subject) const;

 private:
  struct Groups;
  std::unique_ptr<Groups> groups_;
};

}  // namespace simmer::model
