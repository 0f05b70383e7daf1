// The tuner's side of the worker's thread.

#include <chrono>
#include <utility>

#include "tuner/fork_gate.h"
#include "tuner/live_timer.h"
#include "tuner/log.h"
#include "tuner/quiet_thread.h"
#include "tuner/raised.h"
#include "tuner/smaller_case.h"
#include "tuner/trial.h"
#include "tuner/tuner.h"

namespace simmer::tuner {
namespace {

std::string title_of(const CaseState& state) { return state.c.op->name() + " " + state.c.text(); }

double time_of_day_us() {
  const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(since_1970).count();
}

void log_findings(const cache::Record& record) {
  log::info(record.op + " " + record.case_text + ": " + record.winner + ", " +
            log::number(record.speedup) + "x");
  for (const cache::Finding& finding : record.findings) {
    log::debug("  " + cache::candidate_name(finding) + ": device " +
               log::number(finding.device_us) + " us, host " + log::number(finding.host_us) +
               " us, set-up " + log::number(finding.setup_us) + " us " + finding.reason);
  }
}

}  // namespace

std::vector<Site*> Tuner::sites() const {
  const std::scoped_lock lock(sites_mutex_);
  std::vector<Site*> all;
  all.reserve(sites_.size());
  for (const auto& [device, site] : sites_) {
    all.push_back(site.get());
  }
  return all;
}

Ledger Tuner::ledger() const {
  return {.percent = settings_.budget_percent,
          .elapsed_us = now_us() - started_us_,
          .saved_us = static_cast<double>(counters_.calls().saved_ns) / 1e3,
          .spent_us = static_cast<double>(counters_.spent_ns.get()) / 1e3};
}

void Tuner::load(Site& site) {
  if (!site.is_loaded()) {
    const auto in_store = raised(in_store_);
    site.load(store_.load());
  }
}

std::optional<Task> Tuner::next_task() {
  const double now = time_of_day_us();
  const bool is_paused = bursts_.is_paused(now);
  Ledger budget = ledger();
  if (is_paused) {
    budget.spent_us += budget.balance_us();
  }
  auto task = scheduler_.next(budget);
  if (!task && !is_paused && scheduler_.is_short_of_budget()) {
    bursts_.pause(now);
  }
  return task;
}

Worker::Next Tuner::step() try {
  const ForkGate::Inside inside;
  const QuietThread quiet;
  for (Site* site : sites()) {
    load(*site);
  }
  if (auto errand = errands_.take()) {
    (*errand)();
    return Worker::Next::kAgain;
  }
  const auto task = next_task();
  if (!task) {
    for (Site* site : sites()) {
      site->processor().rest();
    }
    return scheduler_.is_short_of_budget() ? Worker::Next::kLater : Worker::Next::kWhenWoken;
  }
  if (task->chore == Chore::kDecide) {
    load(task->state->site);
    apply(task->state, Wait::kYes);
  } else {
    run_task(*task);
  }
  return Worker::Next::kAgain;
} catch (const std::exception& error) {
  report_trouble("the tuner failed: " + log::summary(error));
  return Worker::Next::kWhenWoken;
}

void Tuner::run_task(const Task& task) {
  CaseState& state = *task.state;
  const ChoiceHistory::Entry& serving = state.choices.newest();
  const bool is_validation = task.chore == Chore::kValidate;
  const bool is_review = task.chore == Chore::kReview;
  if (state.retired || (is_validation && serving.validated) ||
      (is_review && (!serving.choice.plan || serving.withdrawn))) {
    return;
  }
  // It may have been tuned on request since it was queued, or by another rank.
  if (const auto past = state.site.records().find(state.c);
      task.chore == Chore::kTune && past && past->covers(registry_.implementations(state.c))) {
    apply(task.state, Wait::kYes);
    if (!state.pending) {
      return;
    }
  }
  const double started_us = now_us();
  TrialContext context(state.site.processor(), worker_.stopping());
  const auto postpone = [&](const std::string& why) {
    log::debug(title_of(state) + ": postponed, " + why);
  };
  try {
    require_settings(state.c);
    (is_review ? counters_.reviews : counters_.trials).add();
    state.site.processor().run_trial([&] { run_trial(task, context); });
  } catch (const Interrupted& error) {
    postpone(error.what());
  } catch (const c10::OutOfMemoryError& error) {
    postpone(log::summary(error));
  } catch (const std::exception& error) {
    state.pending = false;
    report_trouble("cannot tune " + state.c.op->name() + ": " + log::summary(error));
  }
  if (is_validation && !state.choices.newest().validated) {
    publish(state, {});
  }
  const double charge_us = bursts_.charge_us(context.cost_us(), now_us() - started_us);
  counters_.spent_ns.add(static_cast<std::int64_t>(charge_us * 1e3));
  log::debug("  the trial cost " + log::number(charge_us / kMillisecond) + " ms");
}

void Tuner::run_trial(const Task& task, TrialContext& context) {
  CaseState& state = *task.state;
  if (task.chore == Chore::kReview && !state.was_timed_live) {
    const Candidate winner = state.choices.newest().choice.candidate;
    const bool loses = loses_live(state, context);
    state.was_timed_live = true;
    if (loses) {
      counters_.demoted.add();
      demote(state, winner, std::nullopt);
      return;
    }
  }
  if (task.chore == Chore::kReview) {
    // No stand-in: it has none of the job's data, which is all that a review adds.
    Probation probation(journal_, in_store_, {state.c, state.class_text}, context.processor());
    Trial trial(state, state.c, Trial::Data::kAlsoTheJobs, context, probation);
    validate(state, trial);
    return;
  }
  on_largest_that_fits(state, Trial::Data::kAlsoTheJobs, context, [&](Trial& trial) {
    if (task.chore == Chore::kTune) {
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
      Probation probation(journal_, in_store_, {tried, state.class_text}, context.processor());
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
  log::warn(candidate.name() + " had been serving " + title_of(state) +
            " and is withdrawn from its class: " + *rejection);
  demote(state, candidate, rejection);
}

void Tuner::demote(CaseState& state, const Candidate& loser, const Rejection& rejection) {
  std::vector<cache::Finding> findings{Contender{}.finding(), Contender{loser}.finding()};
  for (const auto& [candidate, finding] :
       state.site.records().find(state.c).value_or(Recollection{}).results) {
    (candidate.is_stock() ? findings[0]
     : candidate == loser ? findings[1]
                          : findings.emplace_back()) = finding;
  }
  if (rejection) {
    state.choices.withdraw(loser);
    findings[1].verdict = cache::Verdict::kRejected;
    findings[1].reason = *rejection;
    counters_.rejected.add();
  }
  publish(state, {.evidence = Evidence::kMeasured});
  conclude(state, std::move(findings), 0);
}

cache::Record Tuner::tune(CaseState& state, Trial& trial) {
  std::size_t winner = trial.run(registry_.implementations(state.c));
  require_settings(state.c);
  const std::vector<Contender>& contenders = trial.contenders();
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
  for (const Contender& contender : contenders) {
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
  log_findings(record);
  const auto in_store = raised(in_store_);
  store_.append(record);
  return record;
}

void Tuner::withdraw_untrusted() {
  for (const auto& state : queue_.items(Chore::kValidate)) {
    const ChoiceHistory::Entry& serving = state->choices.newest();
    if (!serving.validated &&
        !state->site.predictor().trusts({state->c, state->class_text}, serving.choice.candidate)) {
      state->choices.withdraw(serving.choice.candidate);
      publish(*state, {});
    }
  }
}

}  // namespace simmer::tuner
