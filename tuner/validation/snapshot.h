#pragma once

#include <memory>

#include "tuner/choice/case_state.h"
#include "tuner/trial/trial_context.h"
#include "tuner/validation/shadow.h"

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
  static void offer(CaseState& state, const Processor& processor, const Call& call);

  /// Null if no call came in time.
  Shadow* await(double timeout_us);

 private:
  CaseState& state_;
  TrialContext& context_;
  Shadow shadow_;
  std::unique_ptr<Event> copied_;
  bool is_filled_ = false;
};

}  // namespace simmer::tuner
