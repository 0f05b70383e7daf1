#include "tuner/schedule/tuning_loop.h"

#include <chrono>
#include <utility>

#include "tuner/device/fork_gate.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/stats/log.h"

namespace simmer::tuner {

std::future<void> TuningLoop::request(DeviceState& device, Work work) {
  std::future<void> done = requests_.add([this, &device, work = std::move(work)] {
    load(device);
    TrialContext context(device.processor(), worker_.stopping(), clock_);
    work(device, context);
  });
  worker_.wake();
  return done;
}

void TuningLoop::note_optimizer() {
  has_step_ended_ = true;
  precompiler_.note_optimizer();
  if (const std::int64_t steps = job_.optimizer_steps(); steps == 1) {
    first_step_us_ = clock_.now_us();
  } else if (steps == 2 && !worker_.is_asleep()) {
    worker_.wake();
  }
}

void TuningLoop::pause() {
  constexpr double kPollUs = 200;
  const double deadline = clock_.now_us() + (10 * kSecond);
  ++job_.pauses;
  if (!worker_.is_asleep()) {
    // It comes after the step in progress, and waits for what an interrupted trial has enqueued.
    const std::future<void> rested = requests_.add([this] { rest(); });
    worker_.wake();
    clock_.poll(kPollUs, deadline - clock_.now_us(), [&] { return is_ready(rested); });
  }
  precompiler_.cancel();
  clock_.poll(kPollUs, deadline - clock_.now_us(), [&] { return precompiler_.is_asleep(); });
}

void TuningLoop::resume() {
  if (--job_.pauses == 0 && !parts_.devices.all().empty()) {
    worker_.wake();
  }
}

void TuningLoop::stop(double patience_us) {
  requests_.close();
  // Exiting under a compiler or a library call would crash, so those get long; a file system that
  // hangs does not.
  constexpr double kPollUs = 250 * kMillisecond;
  precompiler_.stop(0);
  for (int polls = 1; !worker_.stop(kPollUs); ++polls) {
    if (polls * kPollUs >= patience_us || (polls > 1 && parts_.storage.is_in_use())) {
      break;
    }
  }
  precompiler_.stop(patience_us);
}

Worker::Next TuningLoop::step() try {
  const ForkGate::Inside inside;
  const QuietThread quiet;
  parts_.orders.poll();  // before the records, so that no stored choice serves against an order
  parts_.choice_logger.flush();
  for (DeviceState* device : parts_.devices.all()) {
    load(*device);
  }
  store_untuned();
  if (requests_.run_next()) {
    return Worker::Next::kAgain;
  }
  if (is_paused()) {
    return Worker::Next::kWhenWoken;
  }
  for (DeviceState* device : parts_.devices.all()) {
    poll(*device);
  }
  const bool has_open_calls = parts_.crash_guard.collect();
  if (parts_.meter.poll() || awaits_second_step()) {
    rest();
    return Worker::Next::kLater;
  }
  const bool is_off = parts_.orders.is_off() || parts_.meter.stands_aside();
  const auto task = is_off ? std::nullopt : next_task();
  if (!task) {
    show_progress();
    rest();
    return has_open_calls || (!is_off && scheduler_.is_short_of_budget())
               ? Worker::Next::kLater
               : Worker::Next::kWhenWoken;
  }
  if (task->kind == TaskKind::kDecide) {
    load(parts_.devices.of(*task->state));
    parts_.publisher.decide(task->state, Wait::kYes);
  } else if (needs_trial(*task)) {
    run(*task);
    show_progress();
  }
  return Worker::Next::kAgain;
} catch (const std::exception& error) {
  parts_.counters.report_trouble("the tuner failed: " + log::summary(error));
  return Worker::Next::kWhenWoken;
}

void TuningLoop::load(DeviceState& device) {
  if (!device.is_loaded()) {
    parts_.crash_guard.load();
    device.load(parts_.storage, worker_.stopping());
  }
}

void TuningLoop::poll(DeviceState& device) {
  if (device.poll(parts_.storage.store(), worker_.stopping())) {
    parts_.publisher.withdraw_untrusted();
    // Here, since the scheduler holds back a case whose trial the job cannot afford.
    for (const auto& state : parts_.queue.items(TaskKind::kTune)) {
      adopt_record(state);
    }
  }
}

void TuningLoop::store_untuned() {
  for (const auto& state : parts_.queue.take_untuned()) {
    const DeviceState& device = parts_.devices.of(*state);
    if (state->pending) {
      parts_.storage.append(device.untuned_record(*state, state->c));
    }
    // What a bundle would need in order to serve it.
    if (state->rules.is_exact_for_ranks && !device.records().find(inexact_twin(state->c))) {
      parts_.storage.append(device.untuned_record(*state, inexact_twin(state->c)));
    }
  }
}

bool TuningLoop::adopt_record(const Queue::Item& state) {
  const auto past =
      state->pending ? parts_.devices.of(*state).records().find(state->c) : std::nullopt;
  if (past && past->covers(parts_.registry.implementations(state->c))) {
    parts_.publisher.decide(state, Wait::kYes);
  }
  return !state->pending;
}

/// That step queues the cases in the order of their calls. The first would keep the worker from the
/// best for several steps, since the first trial loads many of torch's kernels.
bool TuningLoop::awaits_second_step() const {
  constexpr double kLongestWaitUs = kSecond;
  return job_.optimizer_steps() == 1 && clock_.now_us() < first_step_us_ + kLongestWaitUs &&
         parts_.queue.size(TaskKind::kDecide) + parts_.queue.size(TaskKind::kValidate) == 0 &&
         parts_.queue.size(TaskKind::kTune) > 0;
}

std::optional<Task> TuningLoop::next_task() {
  const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
  const double time_of_day_us = std::chrono::duration<double, std::micro>(since_1970).count();
  const bool awaits_ranks = parts_.ranks.is_paused(time_of_day_us);
  Budget budget{.percent = parts_.settings.budget_percent,
                .elapsed_us = clock_.now_us() - started_us_,
                .saved_us = parts_.meter.winnings_us(),
                .spent_us = static_cast<double>(parts_.counters.spent_ns.get()) / 1e3};
  parts_.meter.note_winnings_spent(budget.spent_us - budget.allowance_us());
  if (awaits_ranks) {
    budget.spent_us += budget.balance_us();
  }
  scheduler_.note_optimizer_steps(job_.optimizer_steps());
  auto task =
      scheduler_.next(budget, [&](const Task& one) { return precompiler_.is_awaited_by(one); });
  precompiler_.expect(scheduler_.take_upcoming());
  if (!task && !awaits_ranks && scheduler_.is_short_of_budget()) {
    parts_.ranks.pause(time_of_day_us);
  }
  return task;
}

bool TuningLoop::needs_trial(const Task& task) {
  CaseState& state = *task.state;
  const ChoiceHistory::Entry& serving = state.choices.newest();
  if (state.retired) {
    return false;
  }
  if (task.kind != TaskKind::kReview) {
    return task.kind == TaskKind::kValidate ? !serving.validated : !adopt_record(task.state);
  }
  if (!serving.choice.plan || serving.withdrawn) {
    return false;
  }
  const auto past = parts_.devices.of(state).records().find(state.c);
  const bool is_rejected = past && past->rejects(serving.choice.candidate);  // by another rank
  if (is_rejected) {
    parts_.publisher.withdraw(state, serving.choice.candidate);
    parts_.publisher.publish(state, {.evidence = Evidence::kMeasured});
  }
  return !is_rejected;
}

void TuningLoop::run(const Task& task) {
  CaseState& state = *task.state;
  TrialContext context(state.processor(), worker_.stopping(), clock_, &job_);
  const auto [was_interrupted, charge_us] = parts_.runner.run(task, context);
  scheduler_.note_cost(task, charge_us, context.elapsed_us());
  if (task.kind == TaskKind::kPreview) {
    return;  // its case is still queued
  }
  if (was_interrupted && is_paused()) {
    parts_.queue.add(task.kind, task.state);
  } else if (task.kind == TaskKind::kValidate && !state.choices.newest().validated) {
    parts_.publisher.publish(state, {});
  }
}

void TuningLoop::show_progress() {
  if (log::enabled(log::Level::kInfo)) {
    const std::size_t waiting = parts_.queue.items(TaskKind::kTune).size();
    if (const auto line = progress_.line(waiting, clock_.now_us())) {
      log::info(*line);
    }
  }
}

void TuningLoop::rest() {
  for (DeviceState* device : parts_.devices.all()) {
    device->processor().rest();
  }
}

}  // namespace simmer::tuner
