#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "references/core/registry.h"
#include "tuner/schedule/budget.h"
#include "tuner/schedule/queue.h"

namespace simmer::tuner {

struct Task {
  TaskKind chore;
  Queue::Item state;
  /// The case has not come back so far, so the task is for the sake of its class.
  bool is_one_off = false;
};

/// Takes the worker's next task from the queue. For the worker's thread alone.
class Scheduler {
 public:
  Scheduler(Queue& queue, const Registry& registry) : queue_(queue), registry_(registry) {}

  /// Empty if there is none that the ledger can pay for. Drops cases that would never repay a
  /// trial.
  std::optional<Task> next(const Budget& ledger);
  void note_cost(const Task& task, double cost_us);
  /// The cases that were next in line when it last looked for one to tune, best first.
  std::vector<Queue::Item> take_upcoming() { return std::exchange(upcoming_, {}); }
  /// Whether the last call left tasks for want of budget.
  bool is_short_of_budget() const { return short_of_budget_; }

 private:
  Queue::Item to_validate(const Budget& ledger);
  Queue::Item to_tune(const Budget& ledger);
  Queue::Item to_review(const Budget& ledger);
  bool is_affordable(const Budget& ledger, const CaseState& state, double cost_us);

  Queue& queue_;
  const Registry& registry_;
  std::vector<Queue::Item> upcoming_;
  bool short_of_budget_ = false;
  int one_offs_in_a_row_ = 0;
  double spent_on_one_offs_us_ = 0;
  double spent_validating_one_offs_us_ = 0;
};

}  // namespace simmer::tuner
