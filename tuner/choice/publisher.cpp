#include "tuner/choice/publisher.h"

#include <utility>

#include "tuner/stats/log.h"

namespace simmer::tuner {
namespace {

/// The calls of one slow step may span fewer.
constexpr std::int64_t kTicksOfReturn = 4;

}  // namespace

void Publisher::decide(const std::shared_ptr<CaseState>& state, Wait wait) {
  const std::int64_t rejections = rejections_;
  Decision decision;
  try {
    DeviceState& device = devices_.of(*state);
    decision = chooser_.decide(*state, device.records(), device.predictor(), wait);
  } catch (const Unrepeatable&) {
    throw;
  } catch (const std::exception& error) {
    if (state->rules.follows_bundle) {
      throw Unrepeatable(log::summary(error));
    }
    counters_.report_trouble("stock serves " + state->c.op->name() + ": " + log::summary(error));
    decision.is_final = true;
  }
  const bool may_tune = settings_.mode == Mode::kTune && !decision.is_final;
  const bool needs_validation = may_tune && !decision.choice.validated;
  counters_.cases_from_cache.add(decision.is_stored ? 1 : 0);
  publish(*state, std::move(decision.choice));
  state->pending = may_tune;
  if (decision.obstacle != Obstacle::kNone) {
    state->obstacle = decision.obstacle;
  }
  // Calls that came before this decision, as while the cache loads, were not watched.
  if (may_tune && !state->is_recurring()) {
    queue_.last_young_call_us.store(clock_.coarse_now_us(), std::memory_order_relaxed);
  }
  if ((may_tune || state->rules.is_exact_for_ranks) && !state->class_activity->is_changing()) {
    queue_.add_untuned(state);
  }
  if (decision.may_improve_with_wait) {
    queue_.add(TaskKind::kDecide, state);
  } else if (needs_validation) {
    // The budget pays for only a sample of one-offs, so the others need no entry.
    constexpr std::size_t kMostWaitingOneOffs = 16;
    if (state->class_activity->keeps_changing() && state->activity.ticks.get() < kTicksOfReturn &&
        queue_.size(TaskKind::kValidate) >= kMostWaitingOneOffs) {
      state->trusted_at = rejections;
    } else {
      queue_.add(TaskKind::kValidate, state);
    }
  }
}

void Publisher::watch_unqueued(CaseState& state, std::int64_t ticks) {
  const std::int64_t rejections = rejections_;
  if (ticks >= kTicksOfReturn) {
    queue_.add(TaskKind::kValidate, state.shared_from_this());
  }
  if (state.trusted_at.exchange(ticks >= kTicksOfReturn ? -1 : rejections) != rejections_) {
    withdraw_if_untrusted(state);
  }
}

void Publisher::withdraw_if_untrusted(CaseState& state) {
  const ChoiceHistory::Entry& serving = state.choices.newest();
  if (!serving.validated &&
      !devices_.of(state).predictor().trusts(state.classified(), serving.choice.candidate)) {
    withdraw(state, serving.choice.candidate);
    publish(state, {});
  }
}

void Publisher::publish(CaseState& state, Choice choice) {
  // A review may change the choice, and with it the bits.
  const bool is_reviewed = choice.plan && choice.evidence == Evidence::kMeasured &&
                           !state.rules.repeatable && !state.c.op->declaration().is_representative;
  state.review_us = is_reviewed ? clock_.coarse_now_us() + settings_.first_review_us : 0;
  if (!choice.plan && state.is_recurring()) {
    count_spared_setup(state, 0);  // it was only put off
  }
  state.choices.publish(std::move(choice));
  logger_.note_choice(state.c, state.choices);
}

void Publisher::withdraw_untrusted() {
  ++rejections_;
  for (const auto& state : queue_.items(TaskKind::kValidate)) {
    withdraw_if_untrusted(*state);
  }
  for (const auto& state : queue_.items(TaskKind::kTune)) {
    const Choice& serving = state->choices.newest().choice;
    if (serving.plan && serving.evidence == Evidence::kPredicted &&
        devices_.of(*state).predictor().has_failed(state->classified(),
                                                   *serving.candidate.implementation)) {
      withdraw(*state, serving.candidate);
      publish(*state, {});
    }
  }
}

}  // namespace simmer::tuner
