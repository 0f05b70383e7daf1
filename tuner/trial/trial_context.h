#pragma once

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <memory>
#include <stdexcept>

#include "tuner/device/clock.h"
#include "tuner/device/processor.h"

namespace simmer::tuner {

/// The trial must end now, through no fault of a candidate.
class Interrupted : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// How a trial waits, learns that it must end, and adds up what it costs the job.
class TrialContext {
 public:
  /// Without `pauses` it goes on while the tuner is paused.
  TrialContext(Processor& processor, const std::atomic<bool>& stopping, Clock clock = {},
               const std::atomic<int>* pauses = nullptr)
      : processor_(processor), stopping_(stopping), clock_(clock), pauses_(pauses) {}

  Processor& processor() const { return processor_; }
  Clock clock() const { return clock_; }

  /// Throws Interrupted when the job is exiting, has paused the tuner or needs the trial's memory.
  /// So does each wait.
  void check() const;
  /// Waits for the trial's own work, and charges the wait as time taken from the job.
  void finish();
  /// Polls until `is_done` or the timeout, free of charge.
  bool await(c10::function_ref<bool()> is_done, double timeout_us);
  void await(const Event& event);

  void charge(double us) { charged_us_ += us; }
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
  const std::atomic<int>* pauses_;
  std::unique_ptr<Event> event_;
  double started_us_ = clock_.stopwatch_us();
  double free_us_ = 0;
  double charged_us_ = 0;
};

}  // namespace simmer::tuner
