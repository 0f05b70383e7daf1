#pragma once

#include <memory>
#include <string>

#include "cache/record.h"
#include "tuner/choice/candidate.h"
#include "tuner/trial/timing.h"

namespace simmer::tuner {

/// A candidate in a trial, and what is known of it so far.
struct TrialEntry {
  Candidate candidate;
  bool is_default = false;  // the first configuration of its implementation
  std::shared_ptr<const Plan> plan;
  double prepare_us = 0;
  double first_host_us = 0;
  Timing timing;
  cache::Verdict verdict = cache::Verdict::kTimed;
  std::string reason;
  double error_to_limit = 0;

  bool is_running() const { return plan && verdict != cache::Verdict::kRejected; }

  void reject(std::string why) {
    verdict = cache::Verdict::kRejected;
    reason = std::move(why);
  }

  cache::Finding finding() const {
    const double setup_us = prepare_us + first_host_us - timing.host_us();
    return {.implementation = candidate.implementation_name(),
            .configuration = candidate.configuration.text(),
            .fingerprint = candidate.is_stock() ? "" : candidate.implementation->fingerprint(),
            .verdict = verdict,
            .reason = reason,
            .device_us = timing.device_us(),
            .host_us = timing.host_us(),
            .setup_us = setup_us > 0 ? setup_us : 0,
            .error_to_limit = error_to_limit};
  }
};

}  // namespace simmer::tuner
