#pragma once

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>

#include "tuner/device/clock.h"
#include "tuner/device/processor.h"
#include "tuner/trial/pacer.h"

namespace simmer::tuner {

/// The trial must end now, through no fault of a candidate.
class Interrupted : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The job beside a trial that nobody waits for.
struct RunningJob {
  Pacer pacer;
  /// Whether its steps are being timed, which a trial would spoil.
  std::function<bool()> is_being_timed;
  std::function<std::int64_t()> optimizer_steps;
  std::atomic<int> pauses = 0;
};

/// How a trial waits, learns that it must end, and adds up what it costs the job.
class TrialContext {
 public:
  /// Without a `job` it goes at full speed, and also while the tuner is paused.
  TrialContext(Processor& processor, const std::atomic<bool>& stopping, Clock clock = {},
               RunningJob* job = nullptr)
      : processor_(processor), stopping_(stopping), clock_(clock), job_(job) {}

  Processor& processor() const { return processor_; }
  Clock clock() const { return clock_; }
  std::int64_t optimizer_steps() const { return job_ != nullptr ? job_->optimizer_steps() : 0; }

  /// Throws Interrupted when the job is exiting, has paused the tuner or needs the trial's memory.
  /// So does each wait.
  void check() const;
  /// Waits for the trial's own work, and charges the wait as time taken from the job.
  void finish();
  /// Waits while the job is being timed, or catches up after a long hold-up. So does finish().
  void pace();
  /// Polls until `is_done` or the timeout, free of charge.
  bool await(c10::function_ref<bool()> is_done, double timeout_us);
  void await(const Event& event);

  void charge(double us);
  double elapsed_us() const { return clock_.stopwatch_us() - started_us_; }
  /// While the result lives, the time that passes is not charged.
  [[nodiscard]] auto unmetered() {
    const double metered_us = elapsed_us() - free_us_;
    return c10::make_scope_exit([this, metered_us] { free_us_ = elapsed_us() - metered_us; });
  }
  double cost_us() const {
    return charged_us_ + (processor_.host_share() * (elapsed_us() - free_us_));
  }

 private:
  Processor& processor_;
  const std::atomic<bool>& stopping_;
  const Clock clock_;
  RunningJob* job_;
  std::unique_ptr<Event> event_;
  double started_us_ = clock_.stopwatch_us();
  double free_us_ = 0;
  double charged_us_ = 0;
  double paced_us_ = 0;  // of the metered time
};

}  // namespace simmer::tuner
