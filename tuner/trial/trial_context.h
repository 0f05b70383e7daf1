#pragma once

#include <atomic>
#include <memory>
#include <stdexcept>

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
  /// While one lives, the time that passes is not charged.
  class Unmetered {
   public:
    explicit Unmetered(TrialContext& context);
    ~Unmetered();
    Unmetered(const Unmetered&) = delete;
    Unmetered& operator=(const Unmetered&) = delete;

   private:
    TrialContext& context_;
    double free_us_before_;
    double since_us_;
  };

  /// Without `pauses` it goes on while the tuner is paused.
  TrialContext(Processor& processor, const std::atomic<bool>& stopping,
               const std::atomic<int>* pauses = nullptr);

  Processor& processor() const { return processor_; }

  /// Throws Interrupted when the job is exiting, has paused the tuner or needs the trial's memory.
  /// So does each wait.
  void check() const;
  /// Waits for the trial's own work, and charges the wait as time taken from the job.
  void finish();
  /// Polls until `is_done` or the timeout, free of charge.
  bool await(c10::function_ref<bool()> is_done, double timeout_us);
  void await(const Event& marker);

  void charge(double us) { charged_us_ += us; }
  double cost_us() const;

 private:
  Processor& processor_;
  const std::atomic<bool>& stopping_;
  const std::atomic<int>* pauses_;
  std::unique_ptr<Event> marker_;
  double started_us_;
  double free_us_ = 0;
  double charged_us_ = 0;
};

}  // namespace simmer::tuner
