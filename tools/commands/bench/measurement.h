#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "references/core/case.h"
#include "tuner/trial/trial_entry.h"

namespace simmer::measure {

/// One line of a case list, and what has been measured of it.
struct Measurement {
  std::string group;
  std::string line;
  std::optional<Case> c;  // absent if the line is not a case that its op accepts
  std::string failure;
  /// Stock, the configurations that the implementations offer, then those carried from other cases.
  std::vector<tuner::TrialEntry> contenders;
  std::size_t offered = 0;
  /// The device time of torch.compile's kernels; 0 without any.
  double compiled_us = 0;

  /// Null once the measurement has failed.
  const Case* sound_case() const { return c && failure.empty() ? &*c : nullptr; }

  /// The candidates that were timed and not rejected, without stock, fastest on the device first.
  std::vector<std::size_t> ranking() const {
    std::vector<std::size_t> order;
    for (std::size_t i = 1; i < contenders.size(); ++i) {
      if (!contenders[i].timing.empty() && contenders[i].verdict != cache::Verdict::kRejected) {
        order.push_back(i);
      }
    }
    std::ranges::stable_sort(order, {},
                             [&](std::size_t i) { return contenders[i].timing.device_us(); });
    return order;
  }
};

/// As the op's own, but an op and its gradient are always of one family.
inline std::string family_of(const Op& op) {
  const std::string& family = op.family();
  return family.substr(0, family.rfind("_backward"));
}

}  // namespace simmer::measure
