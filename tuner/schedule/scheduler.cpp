#include "tuner/schedule/scheduler.h"

#include <algorithm>
#include <map>

namespace simmer::tuner {
namespace {

/// A job is taken to run at least this much longer, or as long again as it has run.
constexpr double kHorizonUs = 600 * kSecond;
constexpr double kLeastOptimisticGain = 0.02;
/// Where every step brings new shapes, validating each would leave no time to tune.
constexpr int kMostOneOffsInARow = 3;
/// Validating a case that never comes back costs more than serving it saved, and helps only its
/// class. So that gets a small allowance, and a share of all that has been saved.
constexpr double kOneOffCreditUs = 250 * kMillisecond;
constexpr double kOneOffShare = 0.01;
/// The first of a class also loads libraries, and until the second the job sets up beside them.
constexpr std::int64_t kTrialsForSetup = 3;
constexpr double kValidationLaunches = 20;
constexpr double kTuningLaunches = 40;
constexpr std::size_t kLookAhead = 16;

}  // namespace

double Scheduler::stock_us(const CaseState& state) const {
  return devices_.of(state).predictor().stock_us(state.classified());
}

/// A trial's cost: a fixed part, and the rest in units of stock's time.
double Scheduler::trial_cost_us(const CaseState& state, double launches) const {
  return (10 * kMillisecond) + (launches * stock_us(state));
}

double Scheduler::optimistic_gain(const CaseState& state, double deviations) const {
  const Predictor& predictor = devices_.of(state).predictor();
  double gain = kLeastOptimisticGain;
  for (const Implementation* implementation : registry_.implementations(state.c)) {
    gain = std::max(
        gain, 1 - predictor.optimistic_ratio(state.classified(), {implementation}, deviations));
  }
  return gain;
}

/// The share of the job's time that tuning the case may win. A one-off is tuned for the others of
/// its class, which take stock `usual_us`; so the cheapest of them is the best to try.
double Scheduler::optimistic_share(const CaseState& state, double usual_us) const {
  const double now = clock_.coarse_now_us();
  if (state.is_recurring()) {
    return optimistic_gain(state, 1) * stock_us(state) * state.scale *
           state.activity.calls_per_us(now);
  }
  const ClassActivity& others = *state.class_activity;
  const std::int64_t trials = others.trials.get();
  // They are served by predictions, which are cautious. One gain found is most of what there is.
  constexpr double kFewDeviations = 0.3;
  const double gain =
      others.gains.get() > 0 ? kLeastOptimisticGain : optimistic_gain(state, kFewDeviations);
  const double setup_us = trials == 0 ? others.first_call_us.load() : others.stock_setup_us;
  const double optimistic_us =
      (gain * usual_us) + (trials < kTrialsForSetup ? setup_us / others.calls_per_case() : 0);
  return optimistic_us * others.arrivals.calls_per_us(now) /
         static_cast<double>((1 + trials) * (1 + trials));
}

// Winnings are not spent on one-offs. There is no end of those, so the job would never see its
// gain.
bool Scheduler::is_affordable(const Budget& budget, const CaseState& state, double cost_us) {
  const bool affordable =
      cost_us <= budget.balance_us() &&
      (state.is_recurring() || spent_on_one_offs_us_ + cost_us <= budget.allowance_us());
  short_of_budget_ = short_of_budget_ || !affordable;
  return affordable;
}

Queue::Item Scheduler::to_validate(const Budget& budget) {
  const auto items = queue_.items(TaskKind::kValidate);
  const auto urgency = [](const Queue::Item& item) {
    return std::pair(item->is_recurring(), item->activity.last_tick_us());
  };
  const auto first = std::ranges::max_element(items, {}, urgency);
  if (first == items.end() ||
      (!(*first)->is_recurring() &&
       spent_validating_one_offs_us_ > kOneOffCreditUs + (kOneOffShare * budget.saved_us))) {
    return nullptr;
  }
  return is_affordable(budget, **first, trial_cost_us(**first, kValidationLaunches)) ? *first
                                                                                     : nullptr;
}

Queue::Item Scheduler::to_review(const Budget& budget) {
  const auto items = queue_.items(TaskKind::kReview);
  const Queue::Item first = items.empty() ? nullptr : items.front();
  return first && is_affordable(budget, *first, trial_cost_us(*first, kValidationLaunches))
             ? first
             : nullptr;
}

Scheduler::Ranking Scheduler::rank_for_tuning(const Budget& budget) {
  Ranking by_return;
  const std::vector<Queue::Item> items = queue_.items(TaskKind::kTune);
  std::map<const ClassActivity*, double> usual_us;  // stock's mean time on the cases of each class
  std::map<const ClassActivity*, double> counts;
  for (const Queue::Item& item : items) {
    double& mean = usual_us[item->class_activity.get()];
    mean += (stock_us(*item) - mean) / ++counts[item->class_activity.get()];
  }
  // These come last: the job has moved on from them, or a chain serves their calls.
  double latest_us = 0;
  for (const Queue::Item& item : items) {
    latest_us = std::max(latest_us, item->activity.last_tick_us());
  }
  const auto is_over = [&](const CaseState& state) {
    return state.is_recurring() && state.activity.patience_us(latest_us) < 0;
  };
  for (const Queue::Item& item : items) {
    const double share = item->pending && !item->retired
                             ? optimistic_share(*item, usual_us.at(item->class_activity.get()))
                             : 0;
    const double cost_us = trial_cost_us(*item, kTuningLaunches);
    if (share * std::max(kHorizonUs, budget.elapsed_us) < cost_us) {
      queue_.remove(TaskKind::kTune, item);
    } else {
      by_return.emplace(is_over(*item) ? 0 : share / cost_us, item);
    }
  }
  return by_return;
}

Queue::Item Scheduler::to_tune(const Budget& budget) {
  const Ranking by_return = rank_for_tuning(budget);
  upcoming_.clear();
  for (auto it = by_return.begin(); it != by_return.end() && upcoming_.size() < kLookAhead; ++it) {
    upcoming_.push_back(it->second);
  }
  // The budget is saved up for the best, or cheaper trials would use it up as it comes in.
  bool is_saving_for_a_one_off = false;
  for (const auto& [optimistic_return, item] : by_return) {
    if (is_saving_for_a_one_off && !item->is_recurring()) {
      continue;
    }
    const double cost_us = trial_cost_us(*item, kTuningLaunches);
    if (is_affordable(budget, *item, cost_us)) {
      return item;
    }
    if (budget.percent > 0 && cost_us < Budget::kCreditUs) {
      if (item->is_recurring()) {
        break;
      }
      is_saving_for_a_one_off = true;
    }
  }
  return nullptr;
}

std::optional<Task> Scheduler::next(const Budget& budget) {
  const auto take = [&](TaskKind kind, const Queue::Item& item) {
    queue_.remove(kind, item);
    return Task{kind, item, !item->is_recurring()};
  };
  short_of_budget_ = false;
  if (const auto undecided = queue_.items(TaskKind::kDecide); !undecided.empty()) {
    return take(TaskKind::kDecide, undecided.front());
  }
  const Queue::Item unvalidated = to_validate(budget);
  if (short_of_budget_) {
    return std::nullopt;  // the budget is saved up for it
  }
  if (!unvalidated || (!unvalidated->is_recurring() && one_offs_in_a_row_ >= kMostOneOffsInARow)) {
    one_offs_in_a_row_ = 0;
    if (const Queue::Item untuned = to_tune(budget)) {
      return take(TaskKind::kTune, untuned);
    }
  }
  if (!unvalidated) {
    const Queue::Item due = short_of_budget_ ? nullptr : to_review(budget);
    return due ? std::optional(take(TaskKind::kReview, due)) : std::nullopt;
  }
  one_offs_in_a_row_ += unvalidated->is_recurring() ? 0 : 1;
  return take(TaskKind::kValidate, unvalidated);
}

void Scheduler::note_cost(const Task& task, double cost_us) {
  if (task.is_one_off) {
    spent_on_one_offs_us_ += cost_us;
    spent_validating_one_offs_us_ += task.kind == TaskKind::kValidate ? cost_us : 0;
  }
}

}  // namespace simmer::tuner
