#pragma once

#include <memory>

#include "tuner/case_state.h"
#include "tuner/timing.h"
#include "tuner/trial_context.h"

namespace simmer::tuner {

/// Times real calls of a case, on the job's own stream, with markers that the worker reads later.
class LiveTimer {
 public:
  LiveTimer(CaseState& state, TrialContext& context);
  ~LiveTimer() { state_.timers.withdraw(); }
  LiveTimer(const LiveTimer&) = delete;
  LiveTimer& operator=(const LiveTimer&) = delete;

  /// On the job's thread: runs the plan, between markers if the worker has asked for that.
  static Outputs run(CaseState& state, const Plan& plan, const Call& call, Memory& memory);

  /// Readings of the next few calls that `plan` serves. Throws Interrupted if none comes in time.
  Timing measure(const Plan& plan, double patience_us);

 private:
  CaseState& state_;
  TrialContext& context_;
  std::unique_ptr<Marker> start_;
  std::unique_ptr<Marker> end_;
  const Plan* timed_ = nullptr;
};

/// Whether stock is faster than the case's winner in the running job, where caches, clocks and
/// other streams differ from a trial's. To find out, stock may serve for a few calls.
bool loses_live(CaseState& state, TrialContext& context);

}  // namespace simmer::tuner
