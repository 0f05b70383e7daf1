// What the worker makes of a trial: the choice, the record and the trust.

#include <utility>

#include "tuner/stats/log.h"
#include "tuner/trial/live_timer.h"
#include "tuner/trial/smaller_case.h"
#include "tuner/tuner.h"

namespace simmer::tuner {
namespace {

void log_findings(const cache::Record& record) {
  log::debug(record.op + " " + record.case_text + ": " + record.winner + ", " +
             log::number(record.speedup) + "x");
  for (const cache::Finding& finding : record.findings) {
    log::debug("  " + cache::candidate_name(finding) + ": device " +
               log::number(finding.device_us) + " us, host " + log::number(finding.host_us) +
               " us, set-up " + log::number(finding.setup_us) + " us " + finding.reason);
  }
}

/// What is on record for the case: stock's finding first, and the candidate's second.
std::vector<cache::Finding> findings_with(const CaseState& state, const Candidate& second) {
  std::vector<cache::Finding> findings{TrialEntry{}.finding(), TrialEntry{second}.finding()};
  for (const auto& [candidate, finding] :
       state.site.records().find(state.c).value_or(ResolvedRecord{}).results) {
    (candidate.is_stock()  ? findings[0]
     : candidate == second ? findings[1]
                           : findings.emplace_back()) = finding;
  }
  return findings;
}

}  // namespace

void Tuner::run_trial(const Task& task, TrialContext& context) {
  CaseState& state = *task.state;
  if (task.chore == TaskKind::kReview) {
    if (!state.was_timed_live && !survives_live_timing(state, context)) {
      return;
    }
    // No stand-in: it has none of the job's data, which is all that a review adds.
    CrashGuard probation(journal_, in_store_, {state.c, state.class_text}, context.processor());
    Trial trial(state, state.c, Trial::Data::kAlsoTheJobs, context, probation);
    validate(state, trial);
    return;
  }
  // Waiting for the next call of a one-off would only keep the worker from the others.
  const bool comes_again = !task.is_one_off || !state.class_activity->is_changing();
  const auto data = comes_again ? Trial::Data::kAlsoTheJobs : Trial::Data::kGenerated;
  on_largest_that_fits(state, data, context, [&](Trial& trial) {
    if (task.chore == TaskKind::kTune) {
      tune(state, trial);
    } else {
      validate(state, trial);
    }
  });
}

void Tuner::on_largest_that_fits(CaseState& state, Trial::Data data, TrialContext& context,
                                 c10::function_ref<void(Trial&)> body) {
  for (Case tried = state.c;;) {
    try {
      CrashGuard probation(journal_, in_store_, {tried, state.class_text}, context.processor());
      Trial trial(state, tried, tried == state.c ? data : Trial::Data::kGenerated, context,
                  probation);
      body(trial);
      return;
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

void Tuner::validate(CaseState& state, Trial& trial) {
  const ChoiceHistory::Entry& serving = state.choices.newest();
  const Candidate& candidate = serving.choice.candidate;
  const Rejection rejection = trial.validate(candidate);
  require_settings(state.c);
  if (!rejection) {
    serving.validated = true;
    return;
  }
  log::warn(candidate.name() + " had been serving " + title_of(state.c) +
            " and is withdrawn from its class: " + *rejection);
  std::vector<cache::Finding> findings = findings_with(state, candidate);
  findings[1].verdict = cache::Verdict::kRejected;
  findings[1].reason = *rejection;
  counters_.rejected.add();
  state.choices.withdraw(candidate);
  return_to_stock(state, std::move(findings));
}

bool Tuner::survives_live_timing(CaseState& state, TrialContext& context) {
  const Candidate winner = state.choices.newest().choice.candidate;
  const LiveReadings live = time_live(state, context);
  state.was_timed_live = true;
  std::vector<cache::Finding> findings = findings_with(state, winner);
  // Where the host sets the pace, a live reading includes the device's wait for it.
  const bool is_comparable = live.stock_us > 0 || findings[1].device_us > findings[1].host_us;
  findings[0].device_us = live.stock_us > 0 ? live.stock_us : findings[0].device_us;
  findings[1].device_us = live.winner_us;
  if (live.stock_wins) {
    counters_.demoted.add();
    return_to_stock(state, std::move(findings));
  } else if (is_comparable) {
    state.site.predictor().advise({state.c, state.class_text},
                                  {{{}, findings[0]}, {winner, findings[1]}});
  }
  return !live.stock_wins;
}

void Tuner::return_to_stock(CaseState& state, std::vector<cache::Finding> findings) {
  publish(state, {.evidence = Evidence::kMeasured});
  conclude(state, std::move(findings), 0);
}

cache::Record Tuner::tune(CaseState& state, Trial& trial) {
  std::size_t winner = trial.run(registry_.implementations(state.c));
  require_settings(state.c);
  const std::vector<TrialEntry>& contenders = trial.contenders();
  std::shared_ptr<const Plan> plan;
  if (const auto& [implementation, configuration] = contenders[winner].candidate; winner != 0) {
    plan = implementation->prepare(state.c, configuration, Wait::kYes);
    winner = plan ? winner : 0;
  }
  const auto floor_us = [&](const Case& c) {
    return state.site.processor().floor_us(c.op->work(c));
  };
  const double scale = floor_us(state.c) / floor_us(trial.tried());

  std::vector<cache::Finding> findings;
  std::size_t winning_finding = 0;
  for (const TrialEntry& contender : contenders) {
    if (&contender == &contenders[winner]) {
      winning_finding = findings.size();
    }
    if (contender.verdict == cache::Verdict::kRejected) {
      counters_.rejected.add();
      state.choices.withdraw(contender.candidate);
    } else if (!contender.is_default && contender.timing.empty()) {
      continue;
    }
    cache::Finding& finding = findings.emplace_back(contender.finding());
    finding.device_us *= scale;
    finding.predicted_us =
        state.site.predictor().expected_us({state.c, state.class_text}, contender.candidate);
  }
  const double stock_us = contenders.front().timing.cost_us() * scale;
  const double saving_us =
      (contenders.front().timing.device_us() - contenders[winner].timing.device_us()) * scale;
  publish(state, {contenders[winner].candidate, std::move(plan), Evidence::kMeasured, true,
                  static_cast<std::int64_t>(saving_us * 1e3), stock_us});
  state.pending = false;
  cache::Record record = conclude(state, std::move(findings), winning_finding);
  counters_.cases_tuned.add();
  return record;
}

cache::Record Tuner::conclude(const CaseState& state, std::vector<cache::Finding> findings,
                              std::size_t winner) {
  cache::Record record = state.site.learn(state, std::move(findings), winner);
  if (std::ranges::count(record.findings, cache::Verdict::kRejected, &cache::Finding::verdict) >
      0) {
    withdraw_untrusted();
  }
  tally_.note_rejections(record);
  log_findings(record);
  append(record);
  return record;
}

void Tuner::withdraw_untrusted() {
  for (const auto& state : queue_.items(TaskKind::kValidate)) {
    const ChoiceHistory::Entry& serving = state->choices.newest();
    if (!serving.validated &&
        !state->site.predictor().trusts({state->c, state->class_text}, serving.choice.candidate)) {
      state->choices.withdraw(serving.choice.candidate);
      publish(*state, {});
    }
  }
}

}  // namespace simmer::tuner
