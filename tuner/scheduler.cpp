#include "tuner/scheduler.h"

#include <algorithm>
#include <map>

#include "tuner/site.h"

namespace simmer::tuner {
namespace {

/// A job is taken to run at least this much longer, or as long again as it has run.
constexpr double kHorizonUs = 600 * kSecond;
constexpr double kLeastHopedGain = 0.02;
/// Where every step brings new shapes, validating each would leave no time to tune.
constexpr int kMostOneOffsInARow = 3;
/// Validating a case that never comes back costs more than serving it saved, and helps only its
/// class. So that gets a small allowance, and a share of all that has been saved.
constexpr double kOneOffCreditUs = 250 * kMillisecond;
constexpr double kOneOffShare = 0.01;
constexpr double kValidationLaunches = 20;
constexpr double kTuningLaunches = 60;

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
  const double now = coarse_now_us();
  const double hoped_us = gain * predictor.stock_us(subject);
  if (is_recurring(state)) {
    return hoped_us * state.activity.calls_per_us(now);
  }
  // A case that will not come back is tuned for the sake of the others of its class.
  const ClassActivity& others = *state.class_activity;
  // Each gain found there leaves less for the next trial to add.
  const auto found = static_cast<double>(1 + others.gains.get());
  return (hoped_us + (others.first_call_us / others.calls_per_case())) *
         others.arrivals.calls_per_us(now) / (found * found);
}

}  // namespace

// Winnings are not spent on one-offs. There is no end of those, so the job would never see its gain.
bool Scheduler::is_affordable(const Ledger& ledger, const CaseState& state, double cost_us) {
  const bool affordable =
      cost_us <= ledger.balance_us() &&
      (is_recurring(state) || spent_on_one_offs_us_ + cost_us <= ledger.allowance_us());
  short_of_budget_ = short_of_budget_ || !affordable;
  return affordable;
}

Queue::Item Scheduler::to_validate(const Ledger& ledger) {
  const auto items = queue_.items(Chore::kValidate);
  const auto urgency = [](const Queue::Item& item) {
    return std::pair(is_recurring(*item), item->activity.last_tick_us());
  };
  const auto first = std::ranges::max_element(items, {}, urgency);
  if (first == items.end() ||
      (!is_recurring(**first) &&
       spent_validating_one_offs_us_ > kOneOffCreditUs + (kOneOffShare * ledger.saved_us))) {
    return nullptr;
  }
  return is_affordable(ledger, **first, trial_cost_us(**first, kValidationLaunches)) ? *first
                                                                                     : nullptr;
}

Queue::Item Scheduler::to_review(const Ledger& ledger) {
  const auto items = queue_.items(Chore::kReview);
  const Queue::Item first = items.empty() ? nullptr : items.front();
  return first && is_affordable(ledger, *first, trial_cost_us(*first, kValidationLaunches))
             ? first
             : nullptr;
}

Queue::Item Scheduler::to_tune(const Ledger& ledger) {
  std::multimap<double, Queue::Item, std::greater<>> by_return;
  for (const Queue::Item& item : queue_.items(Chore::kTune)) {
    const double share = item->pending && !item->retired ? hoped_share(*item, registry_) : 0;
    const double cost_us = trial_cost_us(*item, kTuningLaunches);
    if (share * std::max(kHorizonUs, ledger.elapsed_us) < cost_us) {
      queue_.remove(Chore::kTune, item);
    } else {
      by_return.emplace(share / cost_us, item);
    }
  }
  // The budget is saved up for the best, or cheaper trials would use it up as it comes in.
  bool is_saving_for_a_one_off = false;
  for (const auto& [hoped_return, item] : by_return) {
    if (is_saving_for_a_one_off && !is_recurring(*item)) {
      continue;
    }
    const double cost_us = trial_cost_us(*item, kTuningLaunches);
    if (is_affordable(ledger, *item, cost_us)) {
      return item;
    }
    if (ledger.percent > 0 && cost_us < Ledger::kCreditUs) {
      if (is_recurring(*item)) {
        break;
      }
      is_saving_for_a_one_off = true;
    }
  }
  return nullptr;
}

std::optional<Task> Scheduler::next(const Ledger& ledger) {
  const auto take = [&](Chore chore, const Queue::Item& item) {
    queue_.remove(chore, item);
    return Task{chore, item, !is_recurring(*item)};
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
    const Queue::Item due = short_of_budget_ ? nullptr : to_review(ledger);
    return due ? std::optional(take(Chore::kReview, due)) : std::nullopt;
  }
  one_offs_in_a_row_ += is_recurring(*unvalidated) ? 0 : 1;
  return take(Chore::kValidate, unvalidated);
}

void Scheduler::note_cost(const Task& task, double cost_us) {
  if (task.is_one_off) {
    spent_on_one_offs_us_ += cost_us;
    spent_validating_one_offs_us_ += task.chore == Chore::kValidate ? cost_us : 0;
  }
}

}  // namespace simmer::tuner
