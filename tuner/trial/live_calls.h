#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tuner/choice/case_state.h"
#include "tuner/trial/timing.h"
#include "tuner/trial/trial_context.h"
#include "tuner/validation/shadow.h"

/// What the worker can ask of a case's next calls in the job: a copy of their data, or their times.
namespace simmer::tuner {

/// A request for a copy of the data of a case's next call. The job's thread makes the copy on its
/// own stream, so the trial never touches or holds the job's tensors.
class Snapshot {
 public:
  Snapshot(CaseState& state, TrialContext& context);
  /// Withdraws the request.
  ~Snapshot();
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  /// On the job's thread: fills the state's request, if it still has one.
  static void offer(CaseState& state, const Call& call);

  /// Null if no call came in time, or within that many steps of the job's optimizers.
  Shadow* await(double timeout_us, std::optional<std::int64_t> steps);

 private:
  CaseState& state_;
  TrialContext& context_;
  Shadow shadow_;
  std::unique_ptr<Event> copied_;
  bool is_filled_ = false;
};

/// Times real calls of a case, on the job's own stream, with events that the worker reads later.
class LiveTimer {
 public:
  LiveTimer(CaseState& state, TrialContext& context);
  ~LiveTimer() { state_.timers.withdraw(); }
  LiveTimer(const LiveTimer&) = delete;
  LiveTimer& operator=(const LiveTimer&) = delete;

  /// On the job's thread: runs the plan, between events if the worker has asked for that.
  static Outputs run(CaseState& state, const Plan& plan, const Call& call, Memory& memory);

  /// Readings of the next few calls that `plan` serves. Throws Interrupted if none comes in time.
  Timing measure(const Plan& plan, double patience_us);

 private:
  CaseState& state_;
  TrialContext& context_;
  std::unique_ptr<Event> start_;
  std::unique_ptr<Event> end_;
  const Plan* timed_ = nullptr;
};

/// Device times in the running job, where caches, clocks and other streams differ from a trial's.
struct LiveReadings {
  double winner_us = 0;
  double stock_us = 0;  // 0 if the winner's lead was plain without it
  bool stock_wins = false;
};

/// Times the case's winner. Stock may serve for a few calls, and goes on serving if it wins.
LiveReadings time_live(CaseState& state, TrialContext& context);

}  // namespace simmer::tuner
