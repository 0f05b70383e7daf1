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
/// Winnings are spent only on a trial that may repay its cost within this time.
constexpr double kQuickReturnUs = 10 * kSecond;
/// A trial keeps the worker about this many times as long as a preview, waiting for the job.
constexpr double kPreviewsPerTrial = 4;
constexpr double kLeastPreviewGain = 0.05;
/// What a trial may still win of the time of the model's pick.
constexpr double kGainOfRefining = 0.1;
constexpr double kMostTimeInSlowTrials = 0.33;
constexpr std::size_t kLookAhead = 48;

/// A fixed part, and the rest in units of stock's time.
double trial_cost_us(double stock_us, double launches) {
  return (10 * kMillisecond) + (launches * stock_us);
}

/// The job no longer calls the case, nor brings others like a one-off; or a chain serves its calls.
bool has_moved_on(const CaseState& state, double latest_call_us) {
  return state.activity.patience_us(latest_call_us) < 0 &&
         (state.is_recurring() || state.class_activity->arrivals.patience_us(latest_call_us) < 0);
}

bool is_slow_trial(const Task& task) {
  return task.kind == TaskKind::kTune && task.expected_return == Return::kSlow;
}

}  // namespace

double Scheduler::latest_call_us() const {
  double latest_us = queue_.last_young_call_us;
  for (const Queue::Item& item : queue_.items(TaskKind::kTune)) {
    latest_us = std::max(latest_us, item->activity.last_tick_us());
  }
  return latest_us;
}

/// It shows within a few steps that a chain has taken a case's calls. Its trial would wait for
/// them.
bool Scheduler::has_missed_steps(CaseState& state) const {
  constexpr std::int64_t kMostQuietSteps = 2;
  WorkerNotes& notes = state.notes;
  const std::int64_t calls = state.activity.calls.get();
  if (std::exchange(notes.calls_seen, calls) != calls) {
    notes.step_of_calls = steps_;
  }
  return steps_ - notes.step_of_calls > kMostQuietSteps;
}

/// Drops the one-offs of an earlier phase. Its other cases wait until this phase has none.
std::vector<Queue::Item> Scheduler::of_this_phase(TaskKind kind, double latest_us) {
  std::vector<Queue::Item> current;
  std::vector<Queue::Item> earlier;
  for (Queue::Item& item : queue_.items(kind)) {
    const bool may_yet_recur = !item->is_recurring() && !item->class_activity->keeps_changing();
    if (may_yet_recur || !has_moved_on(*item, latest_us)) {
      current.push_back(std::move(item));
    } else if (item->is_recurring()) {
      earlier.push_back(std::move(item));
    } else {
      if (kind == TaskKind::kValidate) {
        item->trusted_at = 0;  // so it is queued again if it comes back
      }
      queue_.remove(kind, item);
    }
  }
  return current.empty() ? earlier : current;
}

double Scheduler::stock_us(const CaseState& state) const {
  return devices_.of(state).predictor().stock_us(state.classified());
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

/// It is tuned for the others of its class, which take stock `usual_us`; so the cheapest of them is
/// the best to try.
Scheduler::Bid Scheduler::bid_of_one_off(const Queue::Item& item, double stock_us,
                                         double usual_us) const {
  const ClassActivity& others = *item->class_activity;
  const std::int64_t trials = others.trials.get();
  // They are served by predictions, which are cautious. One gain found is most of what there is.
  constexpr double kFewDeviations = 0.3;
  const double gain =
      others.gains.get() > 0 ? kLeastOptimisticGain : optimistic_gain(*item, kFewDeviations);
  const double setup_us = trials == 0 ? others.first_call_us.load() : others.stock_setup_us;
  const double optimistic_us =
      (gain * usual_us) + (trials < kTrialsForSetup ? setup_us / others.calls_per_case() : 0);
  return {Task{TaskKind::kTune, item, true}, trial_cost_us(stock_us, kTuningLaunches),
          optimistic_us * others.arrivals.calls_per_us(clock_.coarse_now_us()) /
              static_cast<double>((1 + trials) * (1 + trials))};
}

Scheduler::Bid Scheduler::bid_of_recurring(const Queue::Item& item, double stock_us) const {
  const double share = stock_us * item->scale * item->activity.calls_per_us(clock_.coarse_now_us());
  const Candidate& serving = item->choices.newest().choice.candidate;
  // The model has not seen what stock's own search finds.
  if (previews_ && !item->notes.was_previewed && serving.is_stock() &&
      !item->c.op->stock_searches(item->c)) {
    if (const double gain = optimistic_gain(*item, 0); gain > kLeastPreviewGain) {
      return {
          {TaskKind::kPreview, item}, trial_cost_us(stock_us, kValidationLaunches), gain * share};
    }
  }
  const auto gain_of_refining = [&] {
    const double ratio =
        devices_.of(*item).predictor().optimistic_ratio(item->classified(), serving, 0);
    return std::max(optimistic_gain(*item, 0) - (1 - ratio), kGainOfRefining * ratio);
  };
  const double gain = serving.is_stock() ? optimistic_gain(*item, 1) : gain_of_refining();
  return {Task{TaskKind::kTune, item}, trial_cost_us(stock_us, kTuningLaunches), gain * share};
}

/// Trials with a slow return come one by one, with nothing saved up, so that most of the job's
/// steps meet none.
bool Scheduler::is_too_soon(const Budget& budget, const Task& task) const {
  const double share = std::max(budget.percent, 1.0) / 100;
  if (task.expected_return == Return::kRefinement) {
    return clock_.now_us() < last_refinement_.rested_us(share);
  }
  return is_slow_trial(task) &&
         clock_.now_us() < last_slow_trial_.rested_us(std::max(share, kMostTimeInSlowTrials));
}

// Winnings are not spent on one-offs or on small gains. There is no end of those, so the job would
// not see its gain.
bool Scheduler::is_affordable(const Budget& budget, const Bid& bid) {
  const auto is_allowed = [&](bool applies, double spent_us) {
    const double limit_us =
        std::min(budget.allowance_us() - spent_us, budget.balance_us() - budget.reserve_us());
    return !applies || bid.cost_us <= limit_us;
  };
  const Return expected = bid.task.expected_return;
  const bool is_covered = bid.cost_us <= budget.balance_us();
  const bool affordable = is_covered && is_allowed(bid.task.is_one_off, spent_on_one_offs_us_) &&
                          is_allowed(expected == Return::kSlow, spent_on_slow_returns_us_);
  short_of_balance_ = short_of_balance_ || !is_covered;
  short_of_budget_ = short_of_budget_ || !affordable;
  return affordable;
}

std::optional<Task> Scheduler::if_validation_is_affordable(const Budget& budget, TaskKind kind,
                                                           const Queue::Item& item) {
  const Bid bid{Task{kind, item, !item->is_recurring()},
                trial_cost_us(stock_us(*item), kValidationLaunches)};
  return is_affordable(budget, bid) ? std::optional(bid.task) : std::nullopt;
}

std::optional<Task> Scheduler::to_validate(const Budget& budget) {
  const auto items = of_this_phase(TaskKind::kValidate, latest_call_us());
  const auto urgency = [](const Queue::Item& item) {
    return std::pair(item->is_recurring(), item->activity.last_tick_us());
  };
  const auto first = std::ranges::max_element(items, {}, urgency);
  if (first == items.end() ||
      (!(*first)->is_recurring() &&
       spent_validating_one_offs_us_ > kOneOffCreditUs + (kOneOffShare * budget.saved_us))) {
    return std::nullopt;
  }
  return if_validation_is_affordable(budget, TaskKind::kValidate, *first);
}

std::optional<Task> Scheduler::to_review(const Budget& budget) {
  const auto items = queue_.items(TaskKind::kReview);
  return items.empty() ? std::nullopt
                       : if_validation_is_affordable(budget, TaskKind::kReview, items.front());
}

Scheduler::Ranking Scheduler::rank_for_tuning(const Budget& budget) {
  const double latest_us = latest_call_us();
  const std::vector<Queue::Item> items = of_this_phase(TaskKind::kTune, latest_us);
  std::vector<double> own_us;
  std::map<const ClassActivity*, double> usual_us;  // stock's mean time on the cases of each class
  std::map<const ClassActivity*, double> counts;
  for (const Queue::Item& item : items) {
    double& mean = usual_us[item->class_activity.get()];
    mean += (own_us.emplace_back(stock_us(*item)) - mean) / ++counts[item->class_activity.get()];
  }
  Ranking by_return;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Queue::Item& item = items[i];
    const bool recurs = item->is_recurring();
    Bid bid = recurs ? bid_of_recurring(item, own_us[i])
                     : bid_of_one_off(item, own_us[i], usual_us.at(item->class_activity.get()));
    // What the model has picked is timed in the end, and checked on the job's data.
    const Choice& serving = item->choices.newest().choice;
    const bool is_owed = recurs && serving.plan && serving.evidence == Evidence::kPredicted;
    if (!item->pending || item->retired ||
        (!is_owed && bid.share * std::max(kHorizonUs, budget.elapsed_us) < bid.cost_us)) {
      queue_.remove(TaskKind::kTune, item);
      continue;
    }
    const double share =
        recurs && (has_missed_steps(*item) || has_moved_on(*item, latest_us)) ? 0 : bid.share;
    if (recurs && share * kQuickReturnUs < bid.cost_us) {
      bid.task.expected_return = serving.plan ? Return::kRefinement : Return::kSlow;
    }
    const double haste = bid.task.kind == TaskKind::kPreview ? kPreviewsPerTrial : 1;
    const double optimistic_return = haste * share / bid.cost_us;
    by_return.emplace(optimistic_return, std::move(bid));
  }
  return by_return;
}

std::optional<Task> Scheduler::to_tune(const Budget& budget,
                                       const std::function<bool(const Task&)>& must_wait) {
  Ranking by_return = rank_for_tuning(budget);
  if (by_return.empty()) {
    by_return = rank_for_tuning(budget);  // those of earlier phases, if this one's were dropped
  }
  upcoming_.clear();
  for (auto it = by_return.begin(); it != by_return.end() && upcoming_.size() < kLookAhead; ++it) {
    upcoming_.push_back(it->second.task);
  }
  // The budget is saved up for the best, or cheaper trials would use it up as it comes in.
  bool is_saving_for_a_one_off = false;
  bool is_saving_for_a_slow_return = false;
  std::optional<Task> best_that_waits;
  for (const auto& [optimistic_return, bid] : by_return) {
    const Task& task = bid.task;
    if ((is_saving_for_a_one_off && task.is_one_off) ||
        (is_saving_for_a_slow_return && task.expected_return == Return::kSlow)) {
      continue;
    }
    if (is_too_soon(budget, task)) {
      short_of_budget_ = true;
    } else if (is_affordable(budget, bid)) {
      if (!must_wait || !must_wait(task)) {
        return task;
      }
      best_that_waits = best_that_waits.value_or(task);
    } else if (budget.percent > 0 && bid.cost_us < Budget::kCreditUs &&
               task.expected_return != Return::kRefinement) {
      if (!task.is_one_off && bid.cost_us > budget.balance_us()) {
        break;
      }
      (task.is_one_off ? is_saving_for_a_one_off : is_saving_for_a_slow_return) = true;
    }
  }
  return best_that_waits;
}

std::optional<Task> Scheduler::next(const Budget& budget,
                                    const std::function<bool(const Task&)>& must_wait) {
  const auto take = [&](const Task& task) {
    if (task.kind == TaskKind::kPreview) {
      task.state->notes.was_previewed = true;
    } else {
      queue_.remove(task.kind, task.state);
    }
    return task;
  };
  short_of_budget_ = short_of_balance_ = false;
  if (const auto undecided = queue_.items(TaskKind::kDecide); !undecided.empty()) {
    return take({TaskKind::kDecide, undecided.front()});
  }
  const auto unvalidated = to_validate(budget);
  if (short_of_budget_) {
    return std::nullopt;  // the budget is saved up for it
  }
  if (!unvalidated || (unvalidated->is_one_off && one_offs_in_a_row_ >= kMostOneOffsInARow)) {
    one_offs_in_a_row_ = 0;
    if (const auto untuned = to_tune(budget, must_wait)) {
      return take(*untuned);
    }
  }
  if (!unvalidated) {
    const auto due = short_of_balance_ ? std::nullopt : to_review(budget);
    return due ? std::optional(take(*due)) : std::nullopt;
  }
  one_offs_in_a_row_ += unvalidated->is_one_off ? 1 : 0;
  return take(*unvalidated);
}

void Scheduler::note_cost(const Task& task, double cost_us, double length_us) {
  spent_on_slow_returns_us_ += task.expected_return == Return::kSlow ? cost_us : 0;
  if (is_slow_trial(task)) {
    last_slow_trial_ = {clock_.now_us(), length_us};
  }
  if (task.expected_return == Return::kRefinement) {
    last_refinement_ = {clock_.now_us(), cost_us};
  }
  if (task.is_one_off) {
    spent_on_one_offs_us_ += cost_us;
    spent_validating_one_offs_us_ += task.kind == TaskKind::kValidate ? cost_us : 0;
  }
}

}  // namespace simmer::tuner
