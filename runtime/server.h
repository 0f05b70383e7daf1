#pragma once

#include <memory>

#include "runtime/memo.h"
#include "runtime/timeline.h"
#include "tuner/tuner.h"

namespace simmer::runtime {

/// The way of one call: from its key to the plan that serves it. Each thread has its own.
///
/// A stock call leaves the caches cold, so the way of a call that is only passed on is kept to few
/// cache lines and pages (hence gnu::hot), and to no lock or locked instruction.
class Server {
 public:
  Server(tuner::Tuner& tuner, SharedMemo& shared_memo)
      : tuner_(tuner), shared_memo_(shared_memo), counts_(tuner.counters().lend_call_counts()) {}

  /// False if stock must serve the call, in which case nothing has been written.
  bool serve(const Op& op, const Call& call, Outputs& outputs);

 private:
  tuner::CaseState* admit(const CaseKey& key, const Op& op, const Call& call, bool deterministic);
  void time_first_call();
  bool run(tuner::CaseState& state, const tuner::ChoiceHistory::Entry& entry, const Call& call,
           Outputs& outputs);

  tuner::Tuner& tuner_;
  SharedMemo& shared_memo_;
  std::shared_ptr<tuner::CallCounts<tuner::Counter>> counts_;
  std::shared_ptr<Timeline> timeline_ = Timeline::create();
  /// The class of the new case that this thread called last, until its next call.
  std::shared_ptr<tuner::ClassActivity> newcomer_;
  double admitted_us_ = 0;
  ThreadMemo memo_;
};

}  // namespace simmer::runtime
