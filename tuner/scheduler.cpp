#include "tuner/scheduler.h"

#include <algorithm>

#include "tuner/site.h"

namespace simmer::tuner {
namespace {

/// A job is taken to run at least this much longer, or as long again as it has run.
constexpr double kHorizonUs = 600 * kSecond;
constexpr double kLeastHopedGain = 0.02;
/// Where every step brings new shapes, validating each would leave no time to tune.
constexpr int kMostOneOffsInARow = 3;

/// A trial's cost: a fixed part, and the rest in units of stock's time.
double trial_cost_us(const CaseState& state, double launches) {
  return (10 * kMillisecond) +
         (launches * state.site.predictor().stock_us({state.c, state.class_text}));
}

bool is_recurring(const CaseState& state) { return state.activity.ticks.get() >= kRecurringTicks; }

/// The share of the job's time that tuning the case may win.
double hoped_share(const CaseState& state, const Registry& registry) {
  const Classified subject{state.c, state.class_text};
  const Predictor& predictor = state.site.predictor();
  double gain = kLeastHopedGain;
  for (const Implementation* implementation : registry.implementations(state.c)) {
    gain = std::max(gain, 1 - predictor.hope(subject, {implementation}));
  }
  // A case that will not come back is tuned for the sake of the others of its class.
  const Activity& activity = is_recurring(state) ? state.activity : state.class_activity->arrivals;
  return gain * predictor.stock_us(subject) * activity.calls_per_us(coarse_now_us());
}

}  // namespace

bool Scheduler::is_affordable(const Ledger& ledger, double cost_us) {
  const bool affordable = cost_us <= ledger.balance_us();
  short_of_budget_ = short_of_budget_ || !affordable;
  return affordable;
}

Queue::Item Scheduler::to_validate(const Ledger& ledger) {
  constexpr double kLaunches = 20;
  const auto items = queue_.items(Chore::kValidate);
  const auto urgency = [](const Queue::Item& item) {
    return std::pair(is_recurring(*item), item->activity.last_tick_us());
  };
  const auto first = std::ranges::max_element(items, {}, urgency);
  return first != items.end() && is_affordable(ledger, trial_cost_us(**first, kLaunches)) ? *first
                                                                                          : nullptr;
}

Queue::Item Scheduler::to_tune(const Ledger& ledger) {
  constexpr double kLaunches = 60;
  Queue::Item best;
  double best_share = 0;
  for (const Queue::Item& item : queue_.items(Chore::kTune)) {
    const double share = item->pending && !item->retired ? hoped_share(*item, registry_) : 0;
    const double cost_us = trial_cost_us(*item, kLaunches);
    if (share * std::max(kHorizonUs, ledger.elapsed_us) < cost_us) {
      queue_.remove(Chore::kTune, item);
    } else if (share > best_share && is_affordable(ledger, cost_us)) {
      best = item;
      best_share = share;
    }
  }
  return best;
}

std::optional<Task> Scheduler::next(const Ledger& ledger) {
  const auto take = [&](Chore chore, const Queue::Item& item) {
    queue_.remove(chore, item);
    return Task{chore, item};
  };
  short_of_budget_ = false;
  if (const auto undecided = queue_.items(Chore::kDecide); !undecided.empty()) {
    return take(Chore::kDecide, undecided.front());
  }
  const Queue::Item unvalidated = to_validate(ledger);
  if (short_of_budget_) {
    return std::nullopt;  // the budget is saved up for it
  }
  if (!unvalidated || (!is_recurring(*unvalidated) && one_offs_in_a_row_ >= kMostOneOffsInARow)) {
    one_offs_in_a_row_ = 0;
    if (const Queue::Item untuned = to_tune(ledger)) {
      return take(Chore::kTune, untuned);
    }
  }
  if (!unvalidated) {
    return std::nullopt;
  }
  ++one_offs_in_a_row_;
  return take(Chore::kValidate, unvalidated);
}

}  // namespace simmer::tuner
