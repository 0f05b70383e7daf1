#include "tuner/choice/chooser.h"

#include <algorithm>
#include <cmath>

#include "references/core/given_name.h"
#include "tuner/stats/log.h"
#include "tuner/validation/shadow.h"

namespace simmer::tuner {
namespace {

std::shared_ptr<const Plan> prepare(const CaseState& state, const Candidate& candidate, Wait wait) {
  std::shared_ptr<const Plan> plan;
  state.processor().with_device(
      [&] { plan = candidate.implementation->prepare(state.c, candidate.configuration, wait); });
  return plan;
}

auto forced_for(const Settings& settings, const Op& op) {
  const auto found = settings.forced.find(op.name());
  return found != settings.forced.end() ? found : settings.forced.find(given_name(op));
}

void warm_up(const CaseState& state, const Plan& plan) try {
  const Case& c = state.c;
  Processor& processor = state.processor();
  processor.run_trial([&] {
    Shadow data(c);
    at::Generator random = processor.make_generator(0);
    c.op->generate(c, 0, data.operands(), random);
    TorchMemory memory(c.device);
    c.op->exercise(data.operands().call(),
                   [&](const Call& call) { return plan.run(call, memory); });
  });
} catch (const c10::OutOfMemoryError&) {
  log::debug(title_of(state.c) + ": no room to compile ahead of the job");
}

/// A plan that the job need not wait for, unless it waits for everything in order to be repeatable.
std::shared_ptr<const Plan> prepare_warm(const CaseState& state, const Candidate& candidate,
                                         Wait wait) {
  auto plan = prepare(state, candidate, wait);
  if (plan && plan->is_cold() && !state.rules.repeatable) {
    if (wait == Wait::kNo) {
      return nullptr;
    }
    warm_up(state, *plan);
  }
  return plan;
}

/// How many calls a new case of the class is likely to get. A frozen job goes by its cache alone,
/// so that its bits do not depend on the shapes that came before.
double expected_calls(const CaseState& state, const Predictor& predictor) {
  if (state.is_recurring()) {
    return kInfinity;
  }
  const ClassActivity& activity = *state.class_activity;
  return !state.rules.repeatable && activity.is_changing()
             ? activity.calls_per_case()
             : predictor.calls_per_case(state.classified());
}

/// Stock's own kernels vary from run to run unless the job asks for determinism, which makes its
/// case exact. Ranks that compute the same take no chance.
bool is_repeatable_enough(const CaseState& state, const Implementation& implementation) {
  if (!state.rules.repeatable) {
    return true;
  }
  return state.c.exact || state.rules.follows_bundle
             ? implementation.traits().deterministic
             : implementation.is_as_repeatable_as_stock(state.c);
}

/// How long the job's device would stand idle for a set-up of stock's that a trial has timed.
double wait_us(const CaseState& state, double setup_us) {
  // A trial also waits for the job's locks and kernels. The job's own reading does not, but it
  // lacks the backward pass, which is taken to need no more.
  if (const double in_job_us = state.class_activity->stock_first_call_us; in_job_us > 0) {
    setup_us = std::min(setup_us, 2 * in_job_us);
  }
  return std::max(0.0, setup_us - state.slot.backlog_us());
}

}  // namespace

bool Chooser::may_serve(const CaseState& state, const Candidate& candidate,
                        const Implementations& eligible) const {
  return std::ranges::count(eligible, candidate.implementation) > 0 &&
         is_repeatable_enough(state, *candidate.implementation) &&
         !crash_guard_.is_quarantined(state.processor(), *state.c.op, candidate);
}

bool Chooser::is_forced(const Op& op) const {
  const auto found = forced_for(settings_, op);
  return found != settings_.forced.end() &&
         (found->second == kStock || std::ranges::count(registry_.implementations(op),
                                                        found->second, &Implementation::name) > 0);
}

Decision Chooser::decide(const CaseState& state, const RecordIndex& records,
                         const Predictor& predictor, Wait wait) const {
  const Implementations eligible = registry_.implementations(state.c);
  if (is_forced(*state.c.op)) {
    return forced(state, eligible);
  }
  if (crash_guard_.keeps_run_on_stock()) {
    return {.is_final = true, .obstacle = Obstacle::kCrashes};
  }
  if (auto decision = borrowed(state, records, eligible, wait)) {
    return *decision;
  }
  if (eligible.empty()) {
    return {.is_final = true};
  }
  const auto past = records.find(state.c);
  if (past && past->is_spoilt_by_setup && settings_.predict && !state.is_recurring()) {
    if (Decision decision = predicted(state, predictor, eligible, wait);
        decision.choice.plan || decision.may_improve_with_wait) {
      return decision;
    }
  }
  if (auto decision = recorded(state, past, eligible, wait)) {
    return *decision;
  }
  return settings_.predict ? predicted(state, predictor, eligible, wait) : Decision{};
}

Decision Chooser::forced(const CaseState& state, const Implementations& eligible) const {
  const auto found = std::ranges::find(eligible, forced_for(settings_, *state.c.op)->second,
                                       &Implementation::name);
  std::vector<Configuration> configurations;
  if (found != eligible.end()) {
    state.processor().with_device([&] { configurations = (*found)->configurations(state.c); });
  }
  for (const Configuration& configuration : configurations) {
    const Candidate candidate{*found, configuration};
    if (auto plan = prepare(state, candidate, Wait::kYes)) {
      return {{candidate, std::move(plan), Evidence::kNone, false}, true};
    }
  }
  return {.is_final = true};
}

std::optional<Decision> Chooser::borrowed(const CaseState& state, const RecordIndex& records,
                                          const Implementations& eligible, Wait wait) const {
  if (state.rules.borrowing == Borrowing::kNothing) {
    return std::nullopt;
  }
  const Case close = inexact_twin(state.c);
  const bool takes_any = state.rules.borrowing == Borrowing::kAnyWinner;
  auto decision = recorded(state, records.find(close),
                           takes_any ? registry_.implementations(close) : eligible, wait);
  if (!decision || !(decision->choice.plan || decision->may_improve_with_wait)) {
    return std::nullopt;
  }
  decision->is_final = decision->choice.plan != nullptr;
  return decision;
}

std::optional<Decision> Chooser::recorded(const CaseState& state,
                                          const std::optional<ResolvedRecord>& past,
                                          const Implementations& eligible, Wait wait) const {
  if (!past) {
    return std::nullopt;
  }
  Decision decision{.choice = {.evidence = Evidence::kMeasured},
                    .is_final = past->covers(eligible),
                    .is_stored = past->is_stored};
  if (past->winner.is_stock()) {
    return decision.is_final ? std::optional(decision) : std::nullopt;
  }
  if (!may_serve(state, past->winner, eligible)) {
    return std::nullopt;
  }
  if (auto plan = prepare_warm(state, past->winner, wait)) {
    const Evidence evidence = past->is_preview ? Evidence::kPredicted : Evidence::kMeasured;
    decision.choice = {past->winner, std::move(plan),        evidence,
                       true,         as_ns(past->saving_us), past->stock_us};
    return decision;
  }
  if (state.rules.repeatable) {
    const std::string cause = "the stored winner " + past->winner.name() + " of " +
                              state.c.op->name() + " cannot run here";
    if (state.rules.follows_bundle) {
      throw Unrepeatable(cause);
    }
    log::warn(cause + ", so results may differ from those of other runs");
  }
  return Decision{.may_improve_with_wait = wait == Wait::kNo};
}

Decision Chooser::predicted(const CaseState& state, const Predictor& predictor,
                            const Implementations& eligible, Wait wait) const {
  const Classified subject = state.classified();
  const double calls = expected_calls(state, predictor);
  for (const auto& [candidate, saving_us, setup_saving_us] : predictor.picks(subject, calls)) {
    if (!may_serve(state, candidate, eligible)) {
      continue;
    }
    if (auto plan = prepare_warm(state, candidate, wait)) {
      Choice choice{candidate, std::move(plan), Evidence::kPredicted, false, as_ns(saving_us)};
      choice.setup_saving_ns = std::isfinite(calls) ? as_ns(wait_us(state, setup_saving_us)) : 0;
      return {std::move(choice)};
    }
    if (wait == Wait::kNo) {
      return {.may_improve_with_wait = true};
    }
  }
  return {{.evidence = predictor.knows(subject) ? Evidence::kPredicted : Evidence::kNone}};
}

}  // namespace simmer::tuner
