#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <optional>

#include "tuner/choice/order_watcher.h"
#include "tuner/gain/gain_meter.h"
#include "tuner/schedule/precompiler.h"
#include "tuner/schedule/scheduler.h"
#include "tuner/stats/counters.h"
#include "tuner/trial/trial_runner.h"

namespace simmer::tuner {

/// The worker. Each step brings the files up to date, and then takes one request or one task.
/// Any thread may call the public methods, and the private ones run on the worker's.
class TuningLoop {
 public:
  /// They must outlive it.
  struct Parts {
    const Settings& settings;
    const Registry& registry;
    Counters& counters;
    Devices& devices;
    Storage& storage;
    OrderWatcher& orders;
    ChoiceLogger& choice_logger;
    ServingCrashGuard& crash_guard;
    Queue& queue;
    GainMeter& meter;
    RankSchedule& ranks;
    Publisher& publisher;
    TrialRunner& runner;
  };
  using Work = std::function<void(DeviceState&, TrialContext&)>;

  TuningLoop(const Parts& parts, Clock clock) : parts_(parts), clock_(clock) {}

  void wake() { worker_.wake(); }
  /// Has `work` run before the next task, even during a pause, once the device's records are in.
  std::future<void> request(DeviceState& device, Work work);
  void note_new_case(double now) { precompiler_.note_new_case(now); }
  /// After the meter has counted the step.
  void note_optimizer();
  void note_forward_call() {
    if (has_step_ended_.load(std::memory_order_relaxed) && has_step_ended_.exchange(false)) {
      job_.pacer.note_step();
    }
  }

  // As the tuner's.
  void pause();
  void resume();
  void stop(double patience_us);

  bool is_paused() const { return job_.pauses > 0; }
  bool is_asleep() const { return worker_.is_asleep(); }
  bool is_stopping() const { return worker_.stopping(); }

 private:
  Worker::Next step();
  void load(DeviceState& device);
  /// Takes over what other ranks have stored meanwhile.
  void poll(DeviceState& device);
  void store_untuned();
  /// Whether the case needs no trial, now that its record is applied if it has a whole one.
  bool adopt_record(const Queue::Item& state);
  bool awaits_second_step() const;
  std::optional<Task> next_task();
  /// False if the task has been settled in another way since it was queued.
  bool needs_trial(const Task& task);
  void run(const Task& task);
  void show_progress();
  void rest();

  const Parts parts_;
  const Clock clock_;
  const double started_us_ = clock_.now_us();
  RunningJob job_{
      {parts_.settings.budget_percent, [this] { return parts_.meter.winnings_us(); }, clock_},
      [this] { return parts_.meter.is_timing_steps(); },
      [this] { return parts_.meter.optimizer_steps(); }};
  std::atomic<bool> has_step_ended_ = false;
  std::atomic<double> first_step_us_ = 0;  // when it ended
  RequestQueue requests_;
  Scheduler scheduler_{parts_.queue, parts_.registry, parts_.devices, clock_,
                       parts_.settings.predict};
  Progress progress_{parts_.counters};
  Precompiler precompiler_{parts_.registry, clock_};
  Worker worker_{[this] { return step(); }, clock_};  // last, so that it stops first
};

}  // namespace simmer::tuner
