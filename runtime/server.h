#pragma once

#include <memory>

#include "runtime/memo.h"
#include "runtime/timeline.h"
#include "tuner/tuner.h"

namespace simmer::runtime {

/// The way of one call: from its key to the plan that serves it. Thread-safe.
class Server {
 public:
  /// What the server keeps for each thread that calls it.
  struct Caller {
    ThreadMemo memo;
    std::shared_ptr<Timeline> timeline = Timeline::create();
  };

  explicit Server(tuner::Tuner& tuner) : tuner_(tuner) {}

  /// False if stock must serve the call, in which case nothing has been written.
  bool serve(Caller& caller, const Op& op, const Call& call, Outputs& outputs);

 private:
  tuner::CaseState* state_of(Caller& caller, const Op& op, const Call& call);
  bool run(const tuner::CaseState& state, const tuner::ChoiceHistory::Entry& entry,
           const Call& call, Outputs& outputs);

  tuner::Tuner& tuner_;
  SharedMemo memo_;
};

}  // namespace simmer::runtime
