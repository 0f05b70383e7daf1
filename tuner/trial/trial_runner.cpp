#include "tuner/trial/trial_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "tuner/stats/log.h"
#include "tuner/stats/profile_range.h"
#include "tuner/trial/live_calls.h"
#include "tuner/trial/search.h"

namespace simmer::tuner {
namespace {

/// The settings are process-wide, so under others a trial would compare with another stock.
void require_settings(const Case& c) {
  if (!c.op->settings_hold(c)) {
    throw Interrupted("the job has changed its settings");
  }
}

void log_findings(const cache::Record& record) {
  using log::number;
  log::debug(fmt::format("{} {}: {}, {}x", record.op, record.case_text, record.winner,
                         number(record.speedup)));
  for (const cache::Finding& finding : record.findings) {
    log::debug(fmt::format("  {}: device {} us, host {} us, set-up {} us {}",
                           cache::candidate_name(finding), number(finding.device_us),
                           number(finding.host_us), number(finding.setup_us), finding.reason));
  }
}

}  // namespace

cache::Record TrialRunner::start(const Task& task, TrialContext& context) {
  CaseState& state = *task.state;
  const bool is_review = task.kind == TaskKind::kReview;
  const ProfileRange range((is_review ? "review " : "trial ") + title_of(state.c));
  require_settings(state.c);
  if (task.kind != TaskKind::kPreview) {
    (is_review ? counters_.reviews : counters_.trials).add();
  }
  cache::Record record;
  context.processor().run_trial([&] {
    if (is_review) {
      review(state, context);
    } else if (task.kind == TaskKind::kPreview) {
      preview(state, context);
    } else {
      record = on_largest_that_fits(task, context);
    }
  });
  return record;
}

TrialRunner::Outcome TrialRunner::run(const Task& task, TrialContext& context) {
  CaseState& state = *task.state;
  const auto postpone = [&](Obstacle obstacle, const std::exception& error) {
    state.obstacle = obstacle;
    log::debug(title_of(state.c) + ": postponed, " + log::summary(error));
  };
  const auto give_up = [&](const std::exception& error) {
    state.pending = false;
    counters_.report_trouble("cannot tune " + state.c.op->name() + ": " + log::summary(error));
  };
  Outcome outcome;
  try {
    start(task, context);
  } catch (const Interrupted& error) {
    postpone(Obstacle::kInterrupted, error);
    outcome.was_interrupted = true;
  } catch (const c10::OutOfMemoryError& error) {
    task.is_requested ? give_up(error) : postpone(Obstacle::kNoMemory, error);
  } catch (const std::exception& error) {
    give_up(error);
  }
  if (!task.is_requested) {
    outcome.charge_us = ranks_.charge_us(context.cost_us(), context.elapsed_us());
    counters_.spent_ns.add(as_ns(outcome.charge_us));
    log::debug(fmt::format("  the trial cost {} ms and took {} ms",
                           log::number(outcome.charge_us / kMillisecond),
                           log::number(context.elapsed_us() / kMillisecond)));
  }
  return outcome;
}

Trial TrialRunner::make_trial(CaseState& state, const Case& tried, Trial::Data data,
                              TrialContext& context) {
  DeviceState& device = devices_.of(state);
  return {state, tried, data, context, device.records(), device.predictor(), storage_.crash_log()};
}

cache::Record TrialRunner::on_largest_that_fits(const Task& task, TrialContext& context) {
  CaseState& state = *task.state;
  // Waiting for the next call of a one-off would only keep the worker from the others.
  const bool comes_again = !task.is_requested && !state.c.op->declaration().is_representative &&
                           (!task.is_one_off || !state.class_activity->is_changing());
  for (Case tried = state.c;;) {
    try {
      const auto data =
          comes_again && tried == state.c ? Trial::Data::kAlsoTheJobs : Trial::Data::kGenerated;
      Trial trial = make_trial(state, tried, data, context);
      if (task.kind == TaskKind::kTune) {
        return tune(state, trial);
      }
      validate(state, trial);
      return {};
    } catch (const c10::OutOfMemoryError&) {
      context.check();
      auto smaller = smaller_case(tried);
      if (!smaller) {
        throw;
      }
      tried = std::move(*smaller);
    }
  }
}

cache::Record TrialRunner::tune(CaseState& state, Trial& trial) {
  std::size_t winner = trial.run(registry_.implementations(state.c));
  require_settings(state.c);
  const std::vector<TrialEntry>& entries = trial.entries();
  std::shared_ptr<const Plan> plan;
  if (const auto& [implementation, configuration] = entries[winner].candidate; winner != 0) {
    plan = implementation->prepare(state.c, configuration, Wait::kYes);
    winner = plan ? winner : 0;
  }
  const auto floor_us = [&](const Case& c) { return state.processor().floor_us(c.op->work(c)); };
  const double scale = floor_us(state.c) / floor_us(trial.tried());

  const Predictor& predictor = devices_.of(state).predictor();
  std::vector<cache::Finding> findings;
  std::size_t winning_finding = 0;
  for (const TrialEntry& entry : entries) {
    if (&entry == &entries[winner]) {
      winning_finding = findings.size();
    }
    if (entry.verdict == cache::Verdict::kRejected) {
      counters_.rejected.add();
      publisher_.withdraw(state, entry.candidate);
    } else if (!entry.is_default && entry.timing.empty()) {
      continue;
    }
    cache::Finding& finding = findings.emplace_back(entry.finding());
    finding.device_us *= scale;
    finding.predicted_us = predictor.expected_us(state.classified(), entry.candidate);
  }
  const Timing& stock = entries.front().timing;
  const double saving_us = (stock.device_us() - entries[winner].timing.device_us()) * scale;
  publisher_.publish(state, {entries[winner].candidate, std::move(plan), Evidence::kMeasured, true,
                             as_ns(saving_us), stock.cost_us() * scale});
  state.pending = false;
  cache::Record record = conclude(state, std::move(findings), winning_finding);
  counters_.cases_tuned.add();
  return record;
}

void TrialRunner::validate(CaseState& state, Trial& trial) {
  const ChoiceHistory::Entry& serving = state.choices.newest();
  const Candidate& candidate = serving.choice.candidate;
  const Rejection rejection = trial.validate(candidate);
  require_settings(state.c);
  if (!rejection) {
    serving.validated = true;
    return;
  }
  log::warn(fmt::format("{} had been serving {} and is withdrawn from its class: {}",
                        candidate.name(), title_of(state.c), *rejection));
  reject(state, candidate, *rejection);
}

/// A trial waits several times for the work that the job has enqueued, and this does not.
void TrialRunner::preview(CaseState& state, TrialContext& context) {
  const Predictor& predictor = devices_.of(state).predictor();
  const auto pick = make_trial(state, state.c, Trial::Data::kGenerated, context)
                        .favourite(registry_.implementations(state.c));
  if (!pick) {
    return;
  }
  const Candidate& candidate = pick->candidate;
  std::shared_ptr<const Plan> plan;
  {
    const auto compiling = context.unmetered();
    // The trial proper meets the same failure, and records it.
    rejection_from([&] {
      plan = candidate.implementation->prepare(state.c, candidate.configuration, Wait::kYes);
    });
  }
  if (!plan) {
    return;
  }
  // Waiting for the job's data takes a step, so it is left to the trial where that is safe: one
  // case earns the trust for its class, and stock's bits need none.
  const bool needs_the_jobs = !state.c.op->declaration().is_representative &&
                              !candidate.implementation->traits().exact &&
                              !predictor.trusts(state.classified(), candidate);
  const auto data = needs_the_jobs ? Trial::Data::kAlsoTheJobs : Trial::Data::kGenerated;
  Trial trial = make_trial(state, state.c, data, context);
  const Rejection rejection = trial.validate_in_haste(candidate);
  require_settings(state.c);
  if (rejection) {
    reject(state, candidate, *rejection);
    return;
  }
  std::vector<cache::Finding> findings{TrialEntry{}.finding(), TrialEntry{candidate}.finding()};
  findings[0].verdict = findings[1].verdict = cache::Verdict::kPassed;
  findings[0].predicted_us = predictor.stock_us(state.classified());
  findings[1].predicted_us = std::max(findings[0].predicted_us - pick->saving_us, 1.0);
  findings[1].error_to_limit = trial.take_error_to_limit();
  publisher_.publish(
      state, {candidate, std::move(plan), Evidence::kPredicted, true, as_ns(pick->saving_us)});
  conclude(state, std::move(findings), 1);
}

void TrialRunner::reject(CaseState& state, const Candidate& candidate, const std::string& reason) {
  std::vector<cache::Finding> findings = findings_with(state, candidate);
  findings[1].verdict = cache::Verdict::kRejected;
  findings[1].reason = reason;
  counters_.rejected.add();
  publisher_.withdraw(state, candidate);
  return_to_stock(state, std::move(findings));
}

void TrialRunner::review(CaseState& state, TrialContext& context) {
  if (state.notes.was_timed_live || survives_live_timing(state, context)) {
    // No stand-in: it has none of the job's data, which is all that a review adds.
    Trial trial = make_trial(state, state.c, Trial::Data::kAlsoTheJobs, context);
    validate(state, trial);
  }
}

bool TrialRunner::survives_live_timing(CaseState& state, TrialContext& context) {
  const Candidate winner = state.choices.newest().choice.candidate;
  const LiveReadings live = time_live(state, context);
  state.notes.was_timed_live = true;
  std::vector<cache::Finding> findings = findings_with(state, winner);
  // Where the host sets the pace, a live reading includes the device's wait for it.
  const bool is_comparable = live.stock_us > 0 || findings[1].device_us > findings[1].host_us;
  findings[0].device_us = live.stock_us > 0 ? live.stock_us : findings[0].device_us;
  findings[1].device_us = live.winner_us;
  if (live.stock_wins) {
    counters_.demoted.add();
    return_to_stock(state, std::move(findings));
  } else if (is_comparable) {
    devices_.of(state).predictor().advise(state.classified(),
                                          {{{}, findings[0]}, {winner, findings[1]}});
  }
  return !live.stock_wins;
}

/// What is on record for the case: stock's finding first, and the candidate's second.
std::vector<cache::Finding> TrialRunner::findings_with(const CaseState& state,
                                                       const Candidate& second) {
  std::vector<cache::Finding> findings{TrialEntry{}.finding(), TrialEntry{second}.finding()};
  for (const auto& [candidate, finding] :
       devices_.of(state).records().find(state.c).value_or(ResolvedRecord{}).results) {
    (candidate.is_stock()  ? findings[0]
     : candidate == second ? findings[1]
                           : findings.emplace_back()) = finding;
  }
  return findings;
}

void TrialRunner::return_to_stock(CaseState& state, std::vector<cache::Finding> findings) {
  publisher_.publish(state, {.evidence = Evidence::kMeasured});
  conclude(state, std::move(findings), 0);
}

cache::Record TrialRunner::conclude(const CaseState& state, std::vector<cache::Finding> findings,
                                    std::size_t winner) {
  cache::Record record = devices_.of(state).learn(state, std::move(findings), winner);
  if (cache::has_rejection(record)) {
    publisher_.withdraw_untrusted();
  }
  case_stats_.note_rejections(record);
  log_findings(record);
  storage_.append(record);
  return record;
}

}  // namespace simmer::tuner
