#include "tuner/stats/case_stats.h"

#include <algorithm>
#include <unordered_set>

#include "tuner/history/device_state.h"
#include "tuner/trial/trial.h"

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

double host_saved_us(const CaseState& state) {
  const std::int64_t calls = state.replaced_calls.get();
  const auto past =
      calls > 0 && !state.c.device.is_cpu() ? state.site.records().find(state.c) : std::nullopt;
  if (!past) {
    return 0;
  }
  const auto host_us = [&](const Candidate& candidate) {
    const auto found = std::ranges::find(past->results, candidate, &Result::candidate);
    return found == past->results.end() ? 0 : found->finding.host_us;
  };
  const double stock_us = host_us({});
  return stock_us > 0 ? static_cast<double>(calls) * (stock_us - host_us(past->winner)) : 0;
}

}  // namespace

std::shared_ptr<CaseState> CaseStats::make_state(Case c, DeviceState& site, double now) {
  const auto close_and_delete = [this](const CaseState* state) {
    close(*state);
    delete state;
  };
  std::shared_ptr<CaseState> state(new CaseState(std::move(c), site, now), close_and_delete);
  const std::scoped_lock lock(mutex_);
  open_.emplace(state.get(), std::nullopt);
  return state;
}

void CaseStats::close(const CaseState& state) {
  const std::scoped_lock lock(mutex_);
  if (const auto node = open_.extract(&state)) {
    add(state, node.mapped(), closed_);
  }
}

void CaseStats::note_postponed(const CaseState& state, StockReason why) {
  const std::scoped_lock lock(mutex_);
  open_.at(&state) = why;
}

void CaseStats::note_rejections(const cache::Record& record) {
  const std::scoped_lock lock(mutex_);
  for (const cache::Finding& finding : record.findings) {
    if (finding.verdict == cache::Verdict::kRejected) {
      closed_.rejections.try_emplace({record.op, finding.implementation}, finding.reason);
    }
  }
}

StockReason CaseStats::why_stock(const CaseState& state, Delay delay) const {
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
  if (delay == StockReason::kCrashes) {
    return *delay;
  }
  if (state.is_exact_for_ranks) {
    return delay == StockReason::kSeldom ? *delay : StockReason::kOtherRanks;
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
  if (!state.is_recurring()) {
    return delay.value_or(StockReason::kSeldom);
  }
  return state.pending ? delay.value_or(StockReason::kTooSmall) : StockReason::kTrouble;
}

void CaseStats::add(const CaseState& state, Delay delay, Totals& totals) const {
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
    Totals::OnStock& on_stock = totals.on_stock[why_stock(state, delay)];
    ++on_stock.cases;
    on_stock.calls_by_op[name] += calls - replaced;
  }
}

Totals CaseStats::totals(const Queue& queue) const {
  // Held beyond the lock, because letting go of a state may close it.
  const std::vector<Queue::Item> items = queue.items(TaskKind::kTune);
  std::unordered_set<const CaseState*> waiting;
  for (const Queue::Item& item : items) {
    waiting.insert(item.get());
  }
  const std::scoped_lock lock(mutex_);
  Totals totals = closed_;
  // A data-parallel pass is exact in its first step alone, which is nothing to win back.
  std::unordered_set<std::string> inexact;
  for (const auto& [state, delay] : open_) {
    if (!state->c.exact) {
      inexact.insert(title_of(state->c));
    }
  }
  for (auto [state, delay] : open_) {
    if (state->is_exact_for_ranks && inexact.contains(title_of(inexact_twin(state->c)))) {
      delay = StockReason::kSeldom;
    }
    add(*state, !delay && waiting.contains(state) ? StockReason::kWaiting : delay, totals);
    totals.host_saved_us += host_saved_us(*state);
  }
  totals.elapsed_us = now_us() - started_us_;
  return totals;
}

}  // namespace simmer::tuner
