#pragma once

#include <memory>
#include <vector>

#include "tuner/device/processor.h"
#include "tuner/gain/gain.h"

namespace simmer::tuner {

/// The times of a few of the job's steps on its own stream, in blocks for Simmer and for stock in
/// turn. A block's first step is not timed: it pays for the change, as when cuDNN builds its plans.
/// Not thread-safe.
class StepSample {
 public:
  static constexpr int kBlocks = 5;
  static constexpr int kFewestTimedSteps = 3;

  explicit StepSample(const Processor& processor) : processor_(processor) {}

  /// Before the first step has ended.
  void fit_to(double step_us);
  /// Ends a step and begins the next, at this point of the calling thread's stream.
  void mark();
  void add_work(double flops) { steps_.back().flops += flops; }

  const Processor& processor() const { return processor_; }
  int steps_per_block() const { return 1 + timed_steps_; }
  /// Of the step in progress.
  int step() const { return static_cast<int>(steps_.size()) - 1; }
  int block() const { return step() / steps_per_block(); }
  bool is_for_stock() const { return block() % 2 == 1; }
  bool is_whole() const { return block() == kBlocks; }

  /// Whether the timed steps that have ended did as much arithmetic as the others of their side.
  /// The sides may differ, since stock makes some ops of others.
  bool are_steps_alike() const;
  /// Once it is whole, and the device has got there.
  std::optional<Gain> gain() const;

 private:
  struct Step {
    std::unique_ptr<Event> start;
    double flops = 0;
  };

  const Processor& processor_;
  int timed_steps_ = kFewestTimedSteps;
  std::vector<Step> steps_;
};

}  // namespace simmer::tuner
