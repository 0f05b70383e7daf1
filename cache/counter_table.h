#pragma once

#include <cstdint>

/// Every counter that a user can read; docs/reports.md says what each means. The shim includes this
/// file too, so nothing in it may need the C++ library at run time.
namespace simmer::cache {

/// The defaults are those of a process in which Simmer is not active.
struct Readings {
  /// Calls `visit(name, value)` for each, in their order. A slash in a name follows its group.
  template <typename Visitor>
  void for_each(const Visitor& visit) const {
    visit("active", active);
    visit("measured_speedup", measured_speedup);
    visit("measured_speedup_uncertainty", measured_speedup_uncertainty);
    visit("measurements", measurements);
    visit("sampled_steps", sampled_steps);
    visit("calls", served_default + served_predicted + served_measured);
    visit("served/default", served_default);
    visit("served/predicted", served_predicted);
    visit("served/measured", served_measured);
    visit("replaced_calls", replaced_calls);
    visit("fused_calls", fused_calls);
    visit("unvalidated_calls", unvalidated_calls);
    visit("cases_seen", cases_seen);
    visit("cases_tuned", cases_tuned);
    visit("cases_from_cache", cases_from_cache);
    visit("trials", trials);
    visit("reviews", reviews);
    visit("demoted", demoted);
    visit("rejected", rejected);
    visit("troubles", troubles);
    visit("estimated_seconds_saved", estimated_seconds_saved);
    visit("tuning_seconds", tuning_seconds);
    visit("tuning_idle", tuning_idle);
    visit("may_fuse", may_fuse);
  }

  bool active = false;
  double measured_speedup = 0;
  double measured_speedup_uncertainty = 0;
  std::int64_t measurements = 0;
  std::int64_t sampled_steps = 0;
  std::int64_t served_default = 0;
  std::int64_t served_predicted = 0;
  std::int64_t served_measured = 0;
  std::int64_t replaced_calls = 0;
  std::int64_t fused_calls = 0;
  std::int64_t unvalidated_calls = 0;
  std::int64_t cases_seen = 0;
  std::int64_t cases_tuned = 0;
  std::int64_t cases_from_cache = 0;
  std::int64_t trials = 0;
  std::int64_t reviews = 0;
  std::int64_t demoted = 0;
  std::int64_t rejected = 0;
  std::int64_t troubles = 0;
  double estimated_seconds_saved = 0;
  double tuning_seconds = 0;
  bool tuning_idle = true;
  bool may_fuse = false;
};

}  // namespace simmer::cache
