#include "tuner/stats/case_stats.h"

#include <algorithm>

namespace simmer::tuner {
namespace {

/// The newest candidate other than stock, which by now may have been demoted.
std::string last_replacement(const CaseState& state) {
  const ChoiceHistory::Entry* entry = &state.choices.newest();
  while (entry->choice.candidate.is_stock() && entry->older) {
    entry = entry->older.get();
  }
  return entry->choice.candidate.implementation_name();
}

}  // namespace

std::shared_ptr<CaseState> CaseStats::track(std::unique_ptr<CaseState> state) {
  std::shared_ptr<CaseState> tracked(state.release(), [this](const CaseState* dying) {
    const std::unique_ptr<const CaseState> owner(dying);
    const std::scoped_lock lock(mutex_);
    open_.erase(dying);
    add(*dying, {}, closed_);
  });
  const std::scoped_lock lock(mutex_);
  open_.insert(tracked.get());
  return tracked;
}

void CaseStats::note_rejections(const cache::Record& record) {
  const std::scoped_lock lock(mutex_);
  for (const cache::Finding& finding : record.findings) {
    if (finding.verdict == cache::Verdict::kRejected) {
      closed_.rejections.try_emplace({record.op, finding.implementation}, finding.reason);
    }
  }
}

StockReason CaseStats::why_stock(const CaseState& state, Situation situation) const {
  const ChoiceHistory::Entry& serving = state.choices.newest();
  if (!state.class_activity) {
    return StockReason::kUnsupported;
  }
  if (serving.choice.plan) {
    return StockReason::kWithdrawn;
  }
  if (settings_.forced.contains(state.c.op->name())) {
    return StockReason::kForced;
  }
  // A data-parallel pass is exact in its first step alone, which is nothing to win back.
  if (situation.has_inexact_twin) {
    return StockReason::kSeldom;
  }
  if (state.obstacle == Obstacle::kCrashes) {
    return StockReason::kCrashes;
  }
  if (state.rules.is_exact_for_ranks) {
    return StockReason::kOtherRanks;
  }
  if (serving.choice.evidence == Evidence::kMeasured) {
    return StockReason::kFastest;
  }
  if (settings_.mode == Mode::kFrozen) {
    return StockReason::kFrozen;
  }
  if (state.c.exact && !state.pending) {
    return StockReason::kInexact;
  }
  if (state.is_recurring() && !state.pending) {
    return StockReason::kTrouble;
  }
  if (const Obstacle obstacle = state.obstacle; obstacle != Obstacle::kNone) {
    return obstacle == Obstacle::kNoMemory ? StockReason::kNoMemory : StockReason::kInterrupted;
  }
  if (situation.is_queued) {
    return StockReason::kWaiting;
  }
  return state.is_recurring() ? StockReason::kTooSmall : StockReason::kSeldom;
}

StockReason CaseStats::why_stock(const CaseState& state, const Queue& queue) const {
  const std::vector<Queue::Item> items = queue.items(TaskKind::kTune);
  const auto is_it = [&](const Queue::Item& item) { return item.get() == &state; };
  return why_stock(state, Situation{.is_queued = std::ranges::any_of(items, is_it)});
}

void CaseStats::add(const CaseState& state, Situation situation, Totals& totals) const {
  const std::int64_t calls = state.activity.calls.get();
  if (calls == 0) {
    return;  // it may be only half admitted
  }
  const std::string& name = state.c.op->name();
  const std::int64_t replaced = state.replaced_calls.get();
  Totals::OfOp& op = totals.ops[name];
  op.calls += calls;
  op.replaced_calls += replaced;
  if (replaced > 0) {
    op.saved_ns_by_implementation[last_replacement(state)] +=
        state.saved_ns.get() + state.spared_setup_ns;
  }
  totals.uses_gpu = totals.uses_gpu || !state.c.device.is_cpu();

  if (const auto& serving = state.choices.newest(); !serving.choice.plan || serving.withdrawn) {
    Totals::OnStock& on_stock = totals.on_stock[why_stock(state, situation)];
    ++on_stock.cases;
    on_stock.calls_by_op[name] += calls - replaced;
  }
}

Totals CaseStats::totals(const Queue& queue) const {
  // Held beyond the lock, because letting go of a state may close it.
  const std::vector<Queue::Item> items = queue.items(TaskKind::kTune);
  std::unordered_set<const CaseState*> queued;
  for (const Queue::Item& item : items) {
    queued.insert(item.get());
  }
  const std::scoped_lock lock(mutex_);
  Totals totals = closed_;
  std::unordered_set<std::string> inexact;
  for (const CaseState* state : open_) {
    if (!state->c.exact) {
      inexact.insert(title_of(state->c));
    }
  }
  for (const CaseState* state : open_) {
    const bool has_twin =
        state->rules.is_exact_for_ranks && inexact.contains(title_of(inexact_twin(state->c)));
    add(*state, {queued.contains(state), has_twin}, totals);
  }
  totals.elapsed_us = clock_.now_us() - started_us_;
  return totals;
}

}  // namespace simmer::tuner
