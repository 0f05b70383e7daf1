#pragma once

#include <c10/core/StorageImpl.h>

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "references/core/implementation.h"
#include "tuner/choice/case_state.h"
#include "tuner/trial/live_calls.h"
#include "tuner/trial/trial_context.h"
#include "tuner/validation/comparison.h"
#include "tuner/validation/shadow.h"

namespace simmer::tuner {

/// Why a candidate is rejected; empty if it passed.
using Rejection = std::optional<std::string>;

/// Checks plans for one case against stock and the reference, inside Processor::run_trial.
///
/// What is no fault of the plan is thrown: Interrupted, c10::OutOfMemoryError, and any failure of
/// stock or the reference.
class Validator {
 public:
  Validator(const Case& c, TrialContext& context, std::uint64_t seed);

  /// On each of the op's probes. An `exact` plan must give stock's bits.
  std::optional<Breach> on_generated_data(const Plan& plan, bool exact);
  /// On operands that are not the op's probes.
  std::optional<Breach> on_data(const Plan& plan, bool exact, const Shadow& data);
  /// Asks now for the first call that on_the_jobs_data() will take, which saves waiting for it.
  void expect_the_jobs_data(CaseState& state) { snapshot_.emplace(state, context_); }
  /// Passes if no call brings any within `patience_us`. Throws Interrupted if the calls stop while
  /// a marginal failure is being repeated.
  Rejection on_the_jobs_data(const Plan& plan, bool exact, CaseState& state, double patience_us);

  /// Runs the plan once and checks only what it writes to, which makes it safe to time.
  Rejection screen(const Plan& plan, const Shadow& data, double& host_us);

  /// Fresh operands from one of the op's probes.
  Shadow generate(int probe);

  /// The most host time that a launch of stock has taken in a comparison.
  double slowest_stock_us() const { return slowest_stock_us_; }

  /// The greatest ratio of an error to its limit in the comparisons since the last call; 0 if all
  /// gave stock's bits. A plan that passed can exceed 1, by a marginal failure that did not repeat.
  double take_error_to_limit() { return std::exchange(error_to_limit_, 0); }

 private:
  struct Launch {
    std::vector<at::Tensor> results;
    std::vector<std::int64_t> aliasing;
    double host_us = 0;
  };

  Rejection launch_fenced(const Plan& plan, const Shadow& data, Launch& launch);
  /// Whether any of them is in memory that the launch before returned too.
  bool returns_memory_again(const std::vector<at::Tensor>& results);
  /// Adds one run to the comparison. A rejection is about anything other than the results' values.
  Rejection run(const Plan& plan, const Shadow& data, Comparison& comparison);
  std::optional<Breach> conclude(const Comparison& comparison);
  std::optional<Breach> on_probe(const Plan& plan, int probe, Standard standard, int fewest_runs);

  const Case& case_;
  TrialContext& context_;
  std::mt19937_64 random_;
  at::Generator generator_;
  /// Weak, so that the memory is freed and yet no other storage can take the address.
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> last_returned_;
  std::optional<Snapshot> snapshot_;
  double slowest_stock_us_ = 0;
  double error_to_limit_ = 0;
};

/// Runs `body`, and turns an exception that a candidate is to blame for into a rejection.
Rejection rejection_from(c10::function_ref<void()> body);

}  // namespace simmer::tuner
