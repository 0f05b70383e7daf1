#pragma once

#include <ATen/Context.h>

#include <memory>

#include "references/core/case_hash.h"
#include "runtime/serve/checkpoints.h"
#include "runtime/serve/epoch_tracker.h"
#include "runtime/serve/memo.h"
#include "runtime/serve/ranks.h"
#include "runtime/serve/scope.h"
#include "tuner/tuner.h"

namespace simmer::runtime {

/// The way of one call: from its key to the plan that serves it. Each thread has its own.
///
/// A stock call leaves the caches cold, so the way of a call that is only passed on is kept to few
/// cache lines and pages (hence gnu::hot), and to no lock or locked instruction.
class CallRouter {
 public:
  CallRouter(tuner::Tuner& tuner, SharedMemo& shared_memo);

  /// False if stock must serve the call, in which case nothing has been written.
  [[gnu::always_inline]] bool serve(const Op& op, const Call& call, Outputs& outputs) {
    if (Scope::is_in_use()) [[unlikely]] {
      if (const Forced forced = serve_in_scope(op, call, outputs); forced != Forced::kNo) {
        return count_forced(forced == Forced::kServed);
      }
    }
    const tuner::Demands demands = demands_of(call);
    tuner::CaseState* const state = memo_.guess(CaseHash(op, call, demands.bits()).value());
    if (state != nullptr && !newcomer_ && !state->retired.load(std::memory_order_relaxed) &&
        !tuner::Tuner::needs_callback(*state) && !tuner_.meter().is_sampling()) {
      const auto* const entry = epochs_->choose_quickly(state->choices);
      if (entry != nullptr && !entry->choice.plan) {
        state->activity.calls.add_alone();
        counts_->served_by(entry->choice.evidence).add_alone();
        return false;
      }
    }
    return serve_with_key(op, call, demands, outputs);
  }

  /// The same for a call that is too long to be a case, and `scale` times as much work as the case
  /// that stands for it.
  bool serve_represented(const Case& representative, double scale, const Call& call,
                         Outputs& outputs);

 private:
  tuner::Demands demands_of(const Call& call) const {
    return {context_.deterministicAlgorithms(), Ranks::are_several() && Ranks::may_share(call)};
  }

  bool serve_with_key(const Op& op, const Call& call, tuner::Demands demands, Outputs& outputs);
  bool serve_case(tuner::CaseState* state, const Call& call, Outputs& outputs);
  tuner::CaseState* admit(const CaseKey& key, const Op& op, c10::function_ref<Case()> make_case,
                          tuner::Demands demands);
  bool count_forced(bool is_replaced);
  void time_first_call();
  bool run(tuner::CaseState& state, const tuner::ChoiceHistory::Entry& entry, const Call& call,
           Outputs& outputs);
  void hand_over(tuner::CaseState& state, const tuner::ChoiceHistory::Entry& entry,
                 const Call& call, const std::exception& error);

  const at::Context& context_;
  tuner::Tuner& tuner_;
  SharedMemo& shared_memo_;
  std::shared_ptr<tuner::CallCounts<tuner::Counter>> counts_;
  std::shared_ptr<EpochTracker> epochs_ = EpochTracker::create(tuner_.clock());
  /// The class of the new case that this thread called last, until its next call.
  std::shared_ptr<tuner::ClassActivity> newcomer_;
  bool newcomer_left_stock_ = false;
  double admitted_us_ = 0;
  std::int64_t cases_at_admission_ = 0;
  Checkpoints checkpoints_{tuner_.clock()};
  ThreadMemo memo_;
};

}  // namespace simmer::runtime
