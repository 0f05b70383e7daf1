#pragma once

#include <atomic>
#include <map>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "tools/commands/bench/measurement.h"
#include "tuner/trial/trial_context.h"

namespace simmer::measure {

/// Times every candidate for a case on a processor that has nothing else to do. Failures
/// are left in the measurements.
class Stopwatch {
 public:
  struct Options {
    /// What the laps of one case may take, unless the fewest take longer.
    double case_ms = 30;
    /// How many of the best configurations of earlier cases in its class a case also times.
    std::size_t carried = 0;
    /// Whether candidates are validated, fastest first, until one passes.
    bool validate = true;
  };

  Stopwatch(tuner::Processor& processor, Options options)
      : processor_(processor), options_(options) {}

  /// Bytes read and written by a copy too large for any cache.
  double copy_bytes_per_us();
  /// Lists the candidates of several cases, and compiles them all side by side.
  void enlist(std::span<Measurement> measurements) const;
  void time(Measurement& measurement);

 private:
  struct Winner {
    tuner::Candidate candidate;
    double log_gain = 0;  // over stock and the defaults, summed over the cases that it won
  };

  void validate_best(const Case& c, Measurement& measurement);
  void add_carried(const Case& c, std::vector<tuner::TrialEntry>& entries);
  void note_winner(const Case& c, std::span<const tuner::TrialEntry> entries);
  void set_up(const Case& c, const Call& call, tuner::TrialEntry& entry);
  void run_laps(const Case& c, Operands& operands, std::vector<tuner::TrialEntry*> running);

  tuner::Processor& processor_;
  Options options_;
  std::mt19937_64 random_{std::random_device{}()};
  const std::atomic<bool> never_stopping_ = false;
  tuner::TrialContext context_{processor_, never_stopping_};
  std::map<std::string, std::vector<Winner>> winners_by_class_;
};

}  // namespace simmer::measure
