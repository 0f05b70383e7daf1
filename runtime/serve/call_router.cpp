#include "runtime/serve/call_router.h"

#ifndef SIMMER_CPU_ONLY
#include <c10/cuda/CUDAGuard.h>
#endif

#include <stdexcept>
#include <utility>

#include "references/core/bypass.h"
#include "runtime/fusion/fusion.h"
#include "tuner/stats/log.h"
#include "tuner/trial/live_calls.h"

namespace simmer::runtime {
namespace {

/// A plan that records a graph runs the job's saved-tensor hooks, and a checkpoint ends its
/// recomputation by raising from one. Python's exceptions are none of the kinds that a plan throws.
bool is_the_jobs_own(const std::exception& error) {
  return dynamic_cast<const c10::Error*>(&error) == nullptr &&
         dynamic_cast<const std::runtime_error*>(&error) == nullptr &&
         dynamic_cast<const std::logic_error*>(&error) == nullptr &&
         dynamic_cast<const std::bad_alloc*>(&error) == nullptr;
}

}  // namespace

CallRouter::CallRouter(tuner::Tuner& tuner, SharedMemo& shared_memo)
    : context_(at::globalContext()),
      tuner_(tuner),
      shared_memo_(shared_memo),
      counts_(tuner.counters().lend_call_counts()) {}

bool CallRouter::serve_with_key(const Op& op, const Call& call, tuner::Demands demands,
                                Outputs& outputs) {
  if (newcomer_) [[unlikely]] {
    time_first_call();
  }
  CaseKey key;
  tuner::CaseState* state = nullptr;
  if (key.build(op, call, demands.bits())) {
    state = memo_.find(key);
    if (state == nullptr) [[unlikely]] {
      state = admit(key, op, [&] { return Case::of(op, call); }, demands);
    }
  }
  return serve_case(state, call, outputs);
}

bool CallRouter::serve_represented(const Case& representative, double scale, const Call& call,
                                   Outputs& outputs) {
  if (Scope::is_in_use() && !Scope::applicable().empty()) {
    return count_forced(false);
  }
  if (newcomer_) {
    time_first_call();
  }
  const tuner::Demands demands = demands_of(call);
  CaseKey key;
  key.build(representative, demands.bits());
  tuner::CaseState* state = memo_.find(key);
  if (state == nullptr) {
    state = admit(key, *representative.op, [&] { return representative; }, demands);
  }
  if (state != nullptr) {
    state->scale.store(scale, std::memory_order_relaxed);
  }
  return serve_case(state, call, outputs);
}

bool CallRouter::serve_case(tuner::CaseState* state, const Call& call, Outputs& outputs) {
  if (state == nullptr) [[unlikely]] {
    counts_->served_by(tuner::Evidence::kNone).add_alone();
    return false;
  }
  if (tuner::Tuner::needs_callback(*state)) {
    tuner_.on_call(*state, call);
  }
  state->activity.calls.add_alone();

  const tuner::Epoch epoch = epochs_->epoch();
  const tuner::ChoiceHistory::Entry& entry = state->choices.at(epoch);
  counts_->served_by(entry.choice.evidence).add_alone();
  tuner::GainMeter& meter = tuner_.meter();
  if (meter.is_sampling()) [[unlikely]] {
    meter.on_call(*state, epoch);
  }
  return entry.choice.plan && tuner_.allows(*state, entry.choice.candidate, epoch) &&
         !meter.stock_switch().was_on(epoch) &&
         (!entry.withdrawn.load(std::memory_order_relaxed) || checkpoints_.needs(entry, call)) &&
         run(*state, entry, call, outputs);
}

[[gnu::cold]] tuner::CaseState* CallRouter::admit(const CaseKey& key, const Op& op,
                                                  c10::function_ref<Case()> make_case,
                                                  tuner::Demands demands) try {
  auto entry = shared_memo_.find_or_admit(
      key, [&] { return tuner_.admit(make_case(), demands); }, Checkpoints::is_repeating());
  tuner::CaseState* const state = entry->state.get();
  memo_.remember(std::move(entry));
  if (state->activity.calls.get() == 0) {
    newcomer_ = state->class_activity;
    newcomer_left_stock_ = false;
    admitted_us_ = tuner_.clock().stopwatch_us();
    cases_at_admission_ = tuner_.counters().cases_seen.get();
  }
  return state;
} catch (const tuner::Unrepeatable&) {
  throw;
} catch (const std::exception& error) {
  tuner_.counters().report_trouble("stock serves " + op.name() + ": " + log::summary(error));
  return nullptr;
}

bool CallRouter::count_forced(bool is_replaced) {
  counts_->served_by(tuner::Evidence::kNone).add_alone();
  if (is_replaced) {
    counts_->replaced.add_alone();
    counts_->unvalidated.add_alone();
  }
  return is_replaced;
}

[[gnu::cold]] void CallRouter::time_first_call() {
  const double us = tuner_.clock().stopwatch_us() - admitted_us_;
  const auto activity = std::exchange(newcomer_, nullptr);
  // After the last call of a pass, this thread has been waiting for another's.
  if (tuner_.counters().cases_seen.get() != cases_at_admission_) {
    return;
  }
  if (const double least = activity->first_call_us; least == 0 || us < least) {
    activity->first_call_us = us;
  }
  if (!newcomer_left_stock_) {
    activity->stock_first_call_us = us;
  }
}

bool CallRouter::run(tuner::CaseState& state, const tuner::ChoiceHistory::Entry& entry,
                     const Call& call, Outputs& outputs) try {
  const bool validated = entry.validated.load(std::memory_order_relaxed);
  // A prediction that is still to be validated could never be withdrawn from a captured graph.
  if (!validated && !state.rules.repeatable &&
      entry.choice.evidence == tuner::Evidence::kPredicted && state.processor().is_capturing()) {
    return false;
  }
  checkpoints_.note_call(entry, call);
  const c10::Device device = state.c.device;
#ifndef SIMMER_CPU_ONLY
  const c10::cuda::OptionalCUDAGuard guard(device.is_cuda() ? std::optional(device) : std::nullopt);
#endif
  const Bypass bypass;
  TorchMemory memory(device);
  memory.host = fusion::host();
  const auto launch = [&] {
    outputs = tuner::LiveTimer::run(state, *entry.choice.plan, call, memory);
  };
  if (!entry.has_served.load(std::memory_order_relaxed) && !entry.has_served.exchange(true)) {
    tuner_.watch_first_call(state, entry.choice, launch);
  } else {
    launch();
  }

  const auto saved_ns = static_cast<std::int64_t>(static_cast<double>(entry.choice.saving_ns) *
                                                  state.scale.load(std::memory_order_relaxed));
  counts_->replaced.add_alone();
  counts_->saved_ns.add_alone(saved_ns);
  state.replaced_calls.add_alone();
  state.saved_ns.add_alone(saved_ns);
  if (state.activity.calls.get() == 1) [[unlikely]] {
    newcomer_left_stock_ = true;
    tuner_.count_spared_setup(state, entry.choice.setup_saving_ns);
  }
  if (!validated) {
    counts_->unvalidated.add_alone();
  }
  return true;
} catch (const std::exception& error) {
  if (is_the_jobs_own(error)) {
    throw;
  }
  hand_over(state, entry, call, error);
  if (!Checkpoints::allows_handover(call)) {
    throw;
  }
  return false;
}

[[gnu::cold]] void CallRouter::hand_over(tuner::CaseState& state,
                                         const tuner::ChoiceHistory::Entry& entry, const Call& call,
                                         const std::exception& error) {
  const tuner::Candidate& candidate = entry.choice.candidate;
  const bool lacks_memory = dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr;
  const std::string cause = lacks_memory ? "no room for its memory" : log::summary(error);
  const std::string title = tuner::title_of(state.c);
  if (state.rules.follows_bundle && !candidate.is_stock() &&
      !candidate.implementation->traits().exact) {
    throw tuner::Unrepeatable(candidate.name() + " cannot serve " + title + ": " + cause);
  }
  // For good: each failed allocation makes torch empty its cache, which would cost every step.
  checkpoints_.note_failure(entry, call);
  tuner_.note_failure(state.c);
  const std::string message =
      "stock serves " + title + " in place of " + candidate.name() + ": " + cause;
  if (lacks_memory && !state.rules.repeatable) {
    log::info(message);
  } else {
    tuner_.counters().report_trouble(message);
  }
}

}  // namespace simmer::runtime
