#include "tuner/trial/trial.h"

#include <tbb/parallel_for_each.h>

#include <algorithm>
#include <limits>
#include <random>

#include "tuner/device/clock.h"
#include "tuner/device/fork_gate.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/history/device_state.h"
#include "tuner/stats/log.h"
#include "tuner/trial/search.h"
#include "tuner/trial/stock_plan.h"

namespace simmer::tuner {
namespace {

constexpr double kFinalistFactor = 1.1;
constexpr std::size_t kMostFinalists = 3;
constexpr int kFinalLaps = 3;

double cost_us(const TrialEntry* contender) { return contender->timing.cost_us(); }

double least_cost_us(const TrialEntry* contender) { return contender->timing.least_cost_us(); }

}  // namespace

void require_settings(const Case& c) {
  if (!c.op->settings_hold(c)) {
    throw Interrupted("the job has changed its settings");
  }
}

Trial::Trial(CaseState& state, const Case& tried, Data data, TrialContext& context,
             CrashGuard& probation)
    : state_(state),
      subject_{tried, state.class_text},
      data_(data),
      context_(context),
      probation_(probation),
      validator_(tried, context, std::random_device{}()),
      past_(state.site.records().find(state.c)) {}

std::size_t Trial::run(const std::vector<const Implementation*>& implementations) {
  contenders_.push_back({.is_default = true,
                         .plan = std::make_shared<StockPlan>(*state_.c.op),
                         .verdict = cache::Verdict::kPassed});
  for (const Implementation* implementation : implementations) {
    enlist(*implementation);
  }
  time_all();
  const std::size_t winner = crown();
  if (state_.class_activity->is_changing()) {
    earn_trust();
  }
  probation_.acquit();
  return winner;
}

void Trial::enlist(const Implementation& implementation) {
  std::vector<Configuration> configurations;
  const Rejection failure =
      rejection_from([&] { configurations = implementation.configurations(tried()); });
  if (is_stand_in()) {
    std::erase_if(configurations, [&](const auto& one) { return !implementation.transfers(one); });
  }
  if (configurations.empty()) {
    // Recorded all the same, or every run would try this case again.
    contenders_.push_back({.candidate = {&implementation}, .is_default = true});
    if (failure) {
      contenders_.back().reject(*failure);
    }
  }
  for (const Configuration& configuration : configurations) {
    TrialEntry& contender = contenders_.emplace_back(
        TrialEntry{{&implementation, configuration}, &configuration == &configurations.front()});
    if (probation_.is_quarantined(contender.candidate)) {
      log::warn(contender.candidate.name() + " for " + tried().op->name() + " is " +
                CrashGuard::kReason);
      contender.reject(CrashGuard::kReason);
    }
    if (!past_) {
      continue;
    }
    const auto earlier = std::ranges::find(past_->results, contender.candidate, &Result::candidate);
    if (earlier != past_->results.end() && earlier->finding.verdict == cache::Verdict::kRejected) {
      contender.reject(earlier->finding.reason);
    }
  }
}

std::vector<TrialEntry*> Trial::make_ready(std::vector<TrialEntry*> wanted, const Shadow& data) {
  const auto prepare = [&](TrialEntry* contender) {
    const auto& [implementation, configuration] = contender->candidate;
    if (implementation == nullptr || contender->verdict == cache::Verdict::kRejected) {
      return;
    }
    context_.check();
    const double before = stopwatch_us();
    if (const Rejection failure = rejection_from([&] {
          contender->plan = implementation->prepare(tried(), configuration, Wait::kYes);
        })) {
      contender->reject(*failure);
    }
    contender->prepare_us = stopwatch_us() - before;
  };
  {
    const TrialContext::Unmetered compiling(context_);
    const ForkGate::Outside while_waiting;
    tbb::parallel_for_each(wanted, [&](TrialEntry* contender) {
      const ForkGate::Inside inside;
      const QuietThread quiet;
      context_.processor().with_device([&] { prepare(contender); });
    });
  }
  for (TrialEntry* contender : wanted) {
    prepare(contender);  // again, now that it is compiled: this is what a new case will cost
    if (!contender->is_running()) {
      continue;
    }
    Rejection fault;
    probation_.watch({&contender->candidate, 1}, [&] {
      fault = validator_.screen(*contender->plan, data, contender->first_host_us);
    });
    if (fault) {
      if (contender->candidate.is_stock()) {
        throw std::runtime_error("stock " + *fault);
      }
      contender->reject(*fault);
    }
    if (contender->candidate.is_stock()) {
      state_.first_stock_us = std::max(state_.first_stock_us, contender->first_host_us);
      contender->first_host_us = state_.first_stock_us;
    }
  }
  std::erase_if(wanted, [](const TrialEntry* contender) { return !contender->is_running(); });
  return wanted;
}

void Trial::time(Timer& race, const std::vector<TrialEntry*>& field, int fewest_laps) {
  std::vector<Candidate> candidates(field.size());
  std::ranges::transform(field, candidates.begin(), &TrialEntry::candidate);
  probation_.watch(candidates, [&] { race.run(field, fewest_laps); });
}

void Trial::time_all() {
  Shadow data = validator_.generate(0);
  Timer race(tried(), data.operands(), state_.site.predictor().stock_us(subject_),
             state_.site.slot(), context_);
  time(race, make_ready(defaults(), data), 2);
  // A class that keeps changing needs a trusted default soon, far more than the last few percent.
  if (const ClassActivity& activity = *state_.class_activity;
      !activity.is_changing() || activity.trials.get() > 0 || state_.is_recurring()) {
    time(race, make_ready(alternatives(), data), 1);
  }
  time(race, finalists(), kFinalLaps);
}

double Trial::best_us() const {
  double best = std::numeric_limits<double>::infinity();
  for (const TrialEntry& contender : contenders_) {
    if (contender.is_running() && !contender.timing.empty()) {
      best = std::min(best, least_cost_us(&contender));
    }
  }
  return best;
}

std::vector<TrialEntry*> Trial::defaults() {
  std::vector<TrialEntry*> found;
  for (TrialEntry& contender : contenders_) {
    if (contender.is_default) {
      found.push_back(&contender);
    }
  }
  return found;
}

std::vector<TrialEntry*> Trial::alternatives() {
  return promising_alternatives(contenders_, subject_, state_.site.predictor());
}

std::vector<TrialEntry*> Trial::finalists() {
  TrialEntry* const stock = &contenders_.front();
  const double limit = best_us() * kFinalistFactor;
  std::vector<TrialEntry*> found;
  for (TrialEntry& contender : std::span(contenders_).subspan(1)) {
    if (contender.is_running() && !contender.timing.empty() && least_cost_us(&contender) < limit) {
      found.push_back(&contender);
    }
  }
  std::ranges::sort(found, {}, least_cost_us);
  found.resize(std::min(found.size(), kMostFinalists));
  if (found.size() == 1 && found.front()->is_default &&
      found.front()->timing.beats(stock->timing) &&
      cost_us(found.front()) * kFinalistFactor < least_cost_us(stock)) {
    return {};
  }
  // A single reading may be a disturbed one, so stock is timed again.
  if (!found.empty()) {
    found.push_back(stock);
  }
  return found;
}

Rejection Trial::validate(const Candidate& candidate, const Plan& plan) {
  const double patience_us =
      data_ == Data::kGenerated ? 0 : state_.activity.patience_us(coarse_now_us());
  Rejection rejection;
  probation_.watch({&candidate, 1}, [&] {
    rejection =
        validator_.on_all_data(plan, candidate.implementation->traits().exact, state_, patience_us);
  });
  return rejection;
}

Rejection Trial::validate(const Candidate& candidate) {
  if (probation_.is_quarantined(candidate)) {
    return CrashGuard::kReason;
  }
  const auto plan = candidate.implementation->prepare(tried(), candidate.configuration, Wait::kYes);
  if (!plan) {
    throw Interrupted("the candidate does not suit a case that fits into memory");
  }
  Rejection rejection = validate(candidate, *plan);
  state_.first_stock_us = std::max(state_.first_stock_us, validator_.slowest_stock_us());
  probation_.acquit();
  return rejection;
}

bool Trial::passes(TrialEntry& contender) {
  if (contender.verdict == cache::Verdict::kTimed) {
    if (const Rejection rejection = validate(contender.candidate, *contender.plan)) {
      contender.reject(*rejection);
    } else {
      contender.verdict = cache::Verdict::kPassed;
    }
    constexpr double kBeyondCompare = 1e9;  // records hold no infinity
    contender.error_to_limit = std::min(kBeyondCompare, validator_.take_error_to_limit());
  }
  return contender.verdict == cache::Verdict::kPassed;
}

std::size_t Trial::crown() {
  const Timing& stock = contenders_.front().timing;
  std::vector<TrialEntry*> faster;
  for (TrialEntry& contender : contenders_) {
    // One reading has no measurable noise, so it counts only if its lead is plain.
    const bool is_sure = contender.timing.count() >= kFinalLaps ||
                         cost_us(&contender) * kFinalistFactor < stock.cost_us();
    if (contender.is_running() && is_sure && contender.timing.beats(stock)) {
      faster.push_back(&contender);
    }
  }
  // A default carries best to other cases, so it wins a tie.
  std::ranges::sort(faster, {}, [](const TrialEntry* contender) {
    return cost_us(contender) * (contender->is_default ? 1 - (Timing::kLeastGain / 2) : 1);
  });
  const auto winner = std::ranges::find_if(faster, [&](TrialEntry* one) { return passes(*one); });
  return winner == faster.end() ? 0 : *winner - contenders_.data();
}

/// Where shapes keep changing, new cases are served by trusted defaults, and there one that is
/// quick to set up can beat a faster one.
void Trial::earn_trust() {
  const double calls = state_.class_activity->calls_per_case();
  const TrialEntry& stock = contenders_.front();
  const double limit_us = (cost_us(&stock) + (stock.finding().setup_us / calls)) / kFinalistFactor;
  bool has_gain = false;
  for (TrialEntry& contender : std::span(contenders_).subspan(1)) {
    // Its own set-up is left out, because this first time it also had to load its kernels.
    if (contender.is_default && contender.is_running() && !contender.timing.empty() &&
        cost_us(&contender) < limit_us &&
        (state_.site.predictor().trusts(subject_, contender.candidate) || passes(contender))) {
      has_gain = true;
    }
  }
  ClassActivity& activity = *state_.class_activity;
  activity.trials.add();
  activity.gains.add(has_gain ? 1 : 0);
  activity.stock_setup_us = stock.finding().setup_us;
}

}  // namespace simmer::tuner
