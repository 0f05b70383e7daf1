#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "tuner/device/clock.h"
#include "tuner/history/device_state.h"
#include "tuner/schedule/queue.h"

namespace simmer::tuner {

/// The budget: tuning may put the job behind stock by one second plus a share of its time so far,
/// and may also spend what it has won.
struct Budget {
  static constexpr double kCreditUs = kSecond;

  double percent = 0;
  double elapsed_us = 0;
  double saved_us = 0;
  double spent_us = 0;

  double allowance_us() const { return kCreditUs + (elapsed_us * percent / 100); }
  double balance_us() const { return allowance_us() + saved_us - spent_us; }
  /// What trials with a slow return leave of the allowance. It builds up to the credit that a fresh
  /// process has, for when the job turns to another model.
  double reserve_us() const { return std::min(kCreditUs, (allowance_us() - kCreditUs) / 2); }
};

/// Shares one budget among synchronous ranks, which wait for the slowest, with no messages between
/// them. They tune in periods that start together by the time of day. Within one the job loses at
/// most all their costs, and at most the time that passes.
class RankSchedule {
 public:
  static constexpr double kPeriodUs = 4 * kSecond;

  explicit RankSchedule(int ranks) : ranks_(ranks) {}

  /// From any thread: the job has at least that many.
  void note_ranks(int ranks) { ranks_ = std::max(ranks_.load(), ranks); }

  /// What the job may have lost to a trial of each rank.
  double charge_us(double cost_us, double duration_us) const {
    return std::clamp(duration_us, cost_us, cost_us * ranks_);
  }

  /// The budget has run out.
  void pause(double time_of_day_us) {
    if (ranks_ > 1) {
      resume_us_ = (std::floor(time_of_day_us / kPeriodUs) + 1) * kPeriodUs;
    }
  }

  bool is_paused(double time_of_day_us) const {
    // The clock may have been set back.
    return time_of_day_us < resume_us_ && time_of_day_us >= resume_us_ - kPeriodUs;
  }

 private:
  std::atomic<int> ranks_;
  double resume_us_ = 0;
};

/// Takes the worker's next task from the queue. For the worker's thread alone.
class Scheduler {
 public:
  Scheduler(Queue& queue, const Registry& registry, Devices& devices, Clock clock, bool previews)
      : queue_(queue), registry_(registry), devices_(devices), clock_(clock), previews_(previews) {}

  /// Empty if there is none that the budget can pay for. Drops cases that would never repay a
  /// trial.
  /// A task that `must_wait` for a compiler lets others go first.
  std::optional<Task> next(const Budget& budget,
                           const std::function<bool(const Task&)>& must_wait = nullptr);
  void note_optimizer_steps(std::int64_t steps) { steps_ = steps; }
  void note_cost(const Task& task, double cost_us, double length_us = 0);
  /// The tasks that were next in line when it last looked for a case to tune, best first.
  std::vector<Task> take_upcoming() { return std::exchange(upcoming_, {}); }
  /// Whether the last call left tasks for want of budget.
  bool is_short_of_budget() const { return short_of_budget_; }

 private:
  struct Effort {
    double ended_us = 0;
    double spent_us = 0;

    /// When the rest after it has brought it down to this share of the time.
    double rested_us(double share) const { return ended_us + (spent_us * (1 - share) / share); }
  };

  struct Bid {
    Task task;
    double cost_us;
    double share = 0;  // of the job's time, that it may win
  };
  using Ranking = std::multimap<double, Bid, std::greater<>>;

  /// Of the cases that are still to be tuned.
  double latest_call_us() const;
  bool has_missed_steps(CaseState& state) const;
  std::vector<Queue::Item> of_this_phase(TaskKind kind, double latest_us);
  double stock_us(const CaseState& state) const;
  double optimistic_gain(const CaseState& state, double deviations) const;
  Bid bid_of_one_off(const Queue::Item& item, double stock_us, double usual_us) const;
  Bid bid_of_recurring(const Queue::Item& item, double stock_us) const;
  /// By the optimistic return on their cost. Drops the cases on which no trial would pay.
  Ranking rank_for_tuning(const Budget& budget);
  std::optional<Task> to_validate(const Budget& budget);
  std::optional<Task> to_tune(const Budget& budget,
                              const std::function<bool(const Task&)>& must_wait);
  std::optional<Task> to_review(const Budget& budget);
  std::optional<Task> if_validation_is_affordable(const Budget& budget, TaskKind kind,
                                                  const Queue::Item& item);
  bool is_too_soon(const Budget& budget, const Task& task) const;
  bool is_affordable(const Budget& budget, const Bid& bid);

  Queue& queue_;
  const Registry& registry_;
  Devices& devices_;
  const Clock clock_;
  const bool previews_;
  std::vector<Task> upcoming_;
  bool short_of_budget_ = false;
  bool short_of_balance_ = false;  // and not only of the allowance for one kind of task
  std::int64_t steps_ = 0;
  int one_offs_in_a_row_ = 0;
  double spent_on_one_offs_us_ = 0;
  double spent_on_slow_returns_us_ = 0;
  Effort last_slow_trial_;  // by its length
  Effort last_refinement_;  // by its cost to the job
  double spent_validating_one_offs_us_ = 0;
};

}  // namespace simmer::tuner
