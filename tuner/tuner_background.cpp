// The worker's loop: which task comes next, and what it is charged.

#include <chrono>
#include <utility>

#include "tuner/device/fork_gate.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/raised.h"
#include "tuner/stats/log.h"
#include "tuner/stats/profile_range.h"
#include "tuner/trial/trial.h"
#include "tuner/tuner.h"

namespace simmer::tuner {
namespace {

double time_of_day_us() {
  const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(since_1970).count();
}

}  // namespace

std::vector<DeviceState*> Tuner::sites() const {
  const std::scoped_lock lock(sites_mutex_);
  std::vector<DeviceState*> all;
  all.reserve(sites_.size());
  for (const auto& [device, site] : sites_) {
    all.push_back(site.get());
  }
  return all;
}

Budget Tuner::ledger() const {
  return {.percent = settings_.budget_percent,
          .elapsed_us = now_us() - started_us_,
          .saved_us = static_cast<double>(counters_.calls().saved_ns) / 1e3,
          .spent_us = static_cast<double>(counters_.spent_ns.get()) / 1e3};
}

void Tuner::load(DeviceState& site) {
  if (!site.is_loaded()) {
    const auto in_store = raised(in_store_);
    probation_.load();
    site.load(store_, worker_.stopping());
  }
}

bool Tuner::adopt_record(const std::shared_ptr<CaseState>& state) {
  const auto past = state->pending ? state->site.records().find(state->c) : std::nullopt;
  if (past && past->covers(registry_.implementations(state->c))) {
    apply(state, Wait::kYes);
  }
  return !state->pending;
}

void Tuner::catch_up(DeviceState& site) {
  if (const auto in_store = raised(in_store_); !site.catch_up(store_, worker_.stopping())) {
    return;
  }
  withdraw_untrusted();
  // Here, since the scheduler holds back a case whose trial the job cannot afford.
  for (const auto& state : queue_.items(TaskKind::kTune)) {
    adopt_record(state);
  }
}

void Tuner::append(const cache::Record& record) {
  const auto in_store = raised(in_store_);
  const ForkGate::Outside outside;
  store_.append(record);
}

void Tuner::store_untuned() {
  for (const auto& state : met_.take()) {
    if (state->pending) {
      append(state->site.untuned_record(*state, state->c));
    }
    // What a bundle would need in order to serve it.
    if (state->is_exact_for_ranks && !state->site.records().find(inexact_twin(state->c))) {
      append(state->site.untuned_record(*state, inexact_twin(state->c)));
    }
  }
}

void Tuner::show_progress() {
  if (!log::enabled(log::Level::kInfo)) {
    return;
  }
  if (const auto line = progress_.line(queue_.items(TaskKind::kTune).size(), now_us())) {
    log::info(*line);
  }
}

void Tuner::rest() {
  for (DeviceState* site : sites()) {
    site->processor().rest();
  }
}

std::optional<Task> Tuner::next_task() {
  const double now = time_of_day_us();
  const bool is_paused = bursts_.is_paused(now);
  Budget budget = ledger();
  if (is_paused) {
    budget.spent_us += budget.balance_us();
  }
  auto task = scheduler_.next(budget);
  precompiler_.expect(scheduler_.take_upcoming());
  if (!task && !is_paused && scheduler_.is_short_of_budget()) {
    bursts_.pause(now);
  }
  return task;
}

Worker::Next Tuner::step() try {
  const ForkGate::Inside inside;
  const QuietThread quiet;
  {
    const auto in_store = raised(in_store_);
    oversight_.attend();  // before the records, so that no stored choice serves against an order
  }
  for (DeviceState* site : sites()) {
    load(*site);
  }
  store_untuned();
  if (auto errand = errands_.take()) {
    (*errand)();
    return Worker::Next::kAgain;
  }
  if (pauses_ > 0) {
    return Worker::Next::kWhenWoken;
  }
  for (DeviceState* site : sites()) {
    catch_up(*site);
  }
  const bool has_open_calls = probation_.collect();
  const bool is_off = oversight_.is_off();
  const auto task = is_off ? std::nullopt : next_task();
  if (!task) {
    show_progress();
    rest();
    return has_open_calls || (!is_off && scheduler_.is_short_of_budget())
               ? Worker::Next::kLater
               : Worker::Next::kWhenWoken;
  }
  if (task->chore == TaskKind::kDecide) {
    load(task->state->site);
    apply(task->state, Wait::kYes);
  } else {
    run_task(*task);
    show_progress();
  }
  return Worker::Next::kAgain;
} catch (const std::exception& error) {
  report_trouble("the tuner failed: " + log::summary(error));
  return Worker::Next::kWhenWoken;
}

void Tuner::run_task(const Task& task) {
  CaseState& state = *task.state;
  const ChoiceHistory::Entry& serving = state.choices.newest();
  const bool is_validation = task.chore == TaskKind::kValidate;
  const bool is_review = task.chore == TaskKind::kReview;
  if (state.retired || (is_validation && serving.validated) ||
      (is_review && (!serving.choice.plan || serving.withdrawn))) {
    return;
  }
  // Since it was queued, a request or another rank may have settled it.
  if (task.chore == TaskKind::kTune && adopt_record(task.state)) {
    return;
  }
  if (const auto past = is_review ? state.site.records().find(state.c) : std::nullopt;
      past && past->rejects(serving.choice.candidate)) {
    state.choices.withdraw(serving.choice.candidate);
    publish(state, {.evidence = Evidence::kMeasured});
    return;
  }
  const ProfileRange range((is_review ? "review " : "trial ") + title_of(state.c));
  const double started_us = stopwatch_us();
  TrialContext context(state.site.processor(), worker_.stopping(), &pauses_);
  bool is_put_back = false;
  const auto postpone = [&](StockReason reason, const std::string& why) {
    tally_.note_postponed(state, reason);
    log::debug(title_of(state.c) + ": postponed, " + why);
  };
  try {
    require_settings(state.c);
    (is_review ? counters_.reviews : counters_.trials).add();
    state.site.processor().run_trial([&] { run_trial(task, context); });
  } catch (const Interrupted& error) {
    postpone(StockReason::kInterrupted, error.what());
    is_put_back = pauses_ > 0;
  } catch (const c10::OutOfMemoryError& error) {
    postpone(StockReason::kNoMemory, log::summary(error));
  } catch (const std::exception& error) {
    state.pending = false;
    report_trouble("cannot tune " + state.c.op->name() + ": " + log::summary(error));
  }
  if (is_put_back) {
    enqueue(task.chore, task.state);
  } else if (is_validation && !state.choices.newest().validated) {
    publish(state, {});
  }
  const double charge_us = bursts_.charge_us(context.cost_us(), stopwatch_us() - started_us);
  counters_.spent_ns.add(static_cast<std::int64_t>(charge_us * 1e3));
  scheduler_.note_cost(task, charge_us);
  log::debug("  the trial cost " + log::number(charge_us / kMillisecond) + " ms");
}

}  // namespace simmer::tuner
