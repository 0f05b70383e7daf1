// The tuner's side of the worker's thread.

#include <c10/util/ScopeExit.h>

#include <utility>

#include "tuner/log.h"
#include "tuner/quiet_thread.h"
#include "tuner/trial.h"
#include "tuner/tuner.h"

namespace simmer::tuner {
namespace {

std::string title_of(const CaseState& state) { return state.c.op->name() + " " + state.c.text(); }

auto raised(std::atomic<bool>& flag) {
  flag = true;
  return c10::make_scope_exit([&flag] { flag = false; });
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

Worker::Next Tuner::step() try {
  const QuietThread quiet;
  const auto load = [&](Site& site) {
    if (!site.is_loaded()) {
      const auto in_store = raised(in_store_);
      site.load(store_.load());
    }
  };
  for (Site* site : sites()) {
    load(*site);
  }
  const auto task = scheduler_.next(ledger());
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
    run_trial(*task);
  }
  return Worker::Next::kAgain;
} catch (const std::exception& error) {
  report_trouble("the tuner failed: " + log::summary(error));
  return Worker::Next::kWhenWoken;
}

void Tuner::run_trial(const Task& task) {
  CaseState& state = *task.state;
  const bool is_validation = task.chore == Chore::kValidate;
  if (state.retired || (is_validation && state.choices.newest().validated)) {
    return;
  }
  TrialContext context(state.site.processor(), worker_.stopping());
  const auto postpone = [&](const std::string& why) {
    log::debug(title_of(state) + ": postponed, " + why);
  };
  try {
    if (!state.c.op->settings_hold(state.c)) {
      throw Interrupted("the job has changed its settings");
    }
    counters_.trials.add();
    state.site.processor().run_trial([&] {
      Trial trial(state, context);
      is_validation ? validate(state, trial) : tune(state, trial);
    });
  } catch (const Interrupted& error) {
    postpone(error.what());
  } catch (const c10::OutOfMemoryError& error) {
    postpone(log::summary(error));
  } catch (const std::exception& error) {
    state.pending = false;
    report_trouble("cannot tune " + state.c.op->name() + ": " + log::summary(error));
  }
  if (is_validation && !state.choices.newest().validated) {
    state.choices.publish({});
  }
  counters_.spent_ns.add(static_cast<std::int64_t>(context.cost_us() * 1e3));
  log::debug("  the trial cost " + log::number(context.cost_us() / kMillisecond) + " ms");
}

void Tuner::validate(CaseState& state, Trial& trial) {
  const ChoiceHistory::Entry& serving = state.choices.newest();
  const Candidate& candidate = serving.choice.candidate;
  const Rejection rejection = trial.validate(candidate, *serving.choice.plan);
  if (!rejection) {
    serving.validated = true;
    return;
  }
  serving.withdrawn = true;
  Contender failed{.candidate = candidate};
  failed.reject(*rejection);
  conclude(state, {Contender{}.finding(), failed.finding()}, 0);
  log::warn(candidate.name() + " had been serving " + title_of(state) +
            " on a prediction and is withdrawn from its class: " + *rejection);
}

void Tuner::tune(CaseState& state, Trial& trial) {
  const std::size_t winner = trial.run(registry_.implementations(state.c));
  const std::vector<Contender>& contenders = trial.contenders();
  std::vector<cache::Finding> findings;
  std::size_t winning_finding = 0;
  for (const Contender& contender : contenders) {
    if (&contender == &contenders[winner]) {
      winning_finding = findings.size();
    }
    if (contender.is_default || !contender.timing.empty() || !contender.reason.empty()) {
      findings.push_back(contender.finding());
    }
    const ChoiceHistory::Entry& serving = state.choices.newest();
    if (!contender.reason.empty() && contender.candidate == serving.choice.candidate) {
      serving.withdrawn = true;
    }
  }
  const Contender& best = contenders[winner];
  const double saving_us = contenders.front().timing.cost_us() - best.timing.cost_us();
  conclude(state, std::move(findings), winning_finding);
  state.choices.publish({best.candidate, winner == 0 ? nullptr : best.plan, Evidence::kMeasured,
                         true, static_cast<std::int64_t>(saving_us * 1e3)});
  state.pending = false;
  counters_.cases_tuned.add();
}

void Tuner::conclude(const CaseState& state, std::vector<cache::Finding> findings,
                     std::size_t winner) {
  if (!state.c.op->settings_hold(state.c)) {
    throw Interrupted("the job changed its settings during the trial");
  }
  const auto rejections =
      std::ranges::count(findings, cache::Verdict::kRejected, &cache::Finding::verdict);
  counters_.rejected.add(rejections);
  const cache::Record record = state.site.learn(state, std::move(findings), winner);
  if (rejections > 0) {
    withdraw_untrusted();
  }
  log_findings(record);
  const auto in_store = raised(in_store_);
  store_.append(record);
}

void Tuner::withdraw_untrusted() {
  for (const auto& state : queue_.items(Chore::kValidate)) {
    const ChoiceHistory::Entry& serving = state->choices.newest();
    if (!serving.validated &&
        !state->site.predictor().trusts({state->c, state->class_text}, serving.choice.candidate)) {
      serving.withdrawn = true;
      state->choices.publish({});
    }
  }
}

}  // namespace simmer::tuner
