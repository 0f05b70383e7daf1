#pragma once

#include <string>
#include <vector>

#include "tuner/choice/publisher.h"
#include "tuner/schedule/scheduler.h"
#include "tuner/stats/case_stats.h"
#include "tuner/trial/trial.h"

namespace simmer::tuner {

/// Runs every trial of a case, whether the queue or a waiting caller asks for it, and turns the
/// result into a choice, a record and trust. For the worker's thread alone.
class TrialRunner {
 public:
  struct Outcome {
    bool was_interrupted = false;
    double charge_us = 0;  // to the budget
  };

  TrialRunner(const Registry& registry, const RankSchedule& ranks, Devices& devices,
              Storage& storage, Publisher& publisher, Counters& counters, CaseStats& case_stats)
      : registry_(registry),
        ranks_(ranks),
        devices_(devices),
        storage_(storage),
        publisher_(publisher),
        counters_(counters),
        case_stats_(case_stats) {}

  /// Counts and runs the task's trial, and throws what that does. Tuning returns its record.
  cache::Record start(const Task& task, TrialContext& context);
  /// Starts the trial, charges it to the budget, and notes on its case why it failed.
  Outcome run(const Task& task, TrialContext& context);

 private:
  Trial make_trial(CaseState& state, const Case& tried, Trial::Data data, TrialContext& context);
  cache::Record on_largest_that_fits(const Task& task, TrialContext& context);
  cache::Record tune(CaseState& state, Trial& trial);
  void validate(CaseState& state, Trial& trial);
  void preview(CaseState& state, TrialContext& context);
  void reject(CaseState& state, const Candidate& candidate, const std::string& reason);
  void review(CaseState& state, TrialContext& context);
  bool survives_live_timing(CaseState& state, TrialContext& context);
  std::vector<cache::Finding> findings_with(const CaseState& state, const Candidate& second);
  void return_to_stock(CaseState& state, std::vector<cache::Finding> findings);
  cache::Record conclude(const CaseState& state, std::vector<cache::Finding> findings,
                         std::size_t winner);

  const Registry& registry_;
  const RankSchedule& ranks_;
  Devices& devices_;
  Storage& storage_;
  Publisher& publisher_;
  Counters& counters_;
  CaseStats& case_stats_;
};

}  // namespace simmer::tuner
