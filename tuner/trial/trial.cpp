#include "tuner/trial/trial.h"

#include <tbb/parallel_for_each.h>

#include <algorithm>
#include <functional>
#include <random>

#include "tuner/device/fork_gate.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/stats/log.h"
#include "tuner/trial/search.h"

namespace simmer::tuner {
namespace {

constexpr double kFinalistFactor = 1.1;
constexpr std::size_t kMostFinalists = 3;
constexpr int kFinalLaps = 3;

double cost_us(const TrialEntry* entry) { return entry->timing.cost_us(); }

double least_cost_us(const TrialEntry* entry) { return entry->timing.least_cost_us(); }

std::vector<TrialEntry*> those(std::vector<TrialEntry>& entries, const auto& is_wanted) {
  std::vector<TrialEntry*> found;
  for (TrialEntry& entry : entries) {
    if (std::invoke(is_wanted, entry)) {
      found.push_back(&entry);
    }
  }
  return found;
}

}  // namespace

Trial::Trial(CaseState& state, const Case& tried, Data data, TrialContext& context,
             const RecordIndex& records, const Predictor& predictor, cache::CrashLog& crash_log)
    : state_(state),
      subject_{tried, state.class_activity->class_text},
      data_(data),
      context_(context),
      predictor_(predictor),
      crash_guard_(crash_log, subject_, context.processor()),
      validator_(tried, context, std::random_device{}()),
      past_(records.find(state.c)) {}

std::size_t Trial::run(const std::vector<const Implementation*>& implementations) {
  entries_.push_back({.is_default = true,
                      .plan = std::make_shared<StockPlan>(*state_.c.op),
                      .verdict = cache::Verdict::kPassed});
  for (const Implementation* implementation : implementations) {
    add_candidates(*implementation);
  }
  time_all();
  const std::size_t winner = pick_winner();
  if (state_.class_activity->is_changing()) {
    earn_trust();
  }
  crash_guard_.clear();
  return winner;
}

std::optional<Predictor::Pick> Trial::favourite(
    const std::vector<const Implementation*>& implementations) {
  std::vector<Candidate> defaults;
  for (const Implementation* implementation : implementations) {
    // The trial proper meets the same failure, and records it.
    rejection_from([&] {
      if (const auto all = implementation->configurations(tried()); !all.empty()) {
        defaults.push_back({implementation, all.front()});
      }
    });
  }
  const auto pick = predictor_.favourite(subject_, std::move(defaults));
  return pick && std::ranges::count(implementations, pick->candidate.implementation) > 0 &&
                 !crash_guard_.is_quarantined(pick->candidate)
             ? pick
             : std::nullopt;
}

void Trial::add_candidates(const Implementation& implementation) {
  std::vector<Configuration> configurations;
  const Rejection failure =
      rejection_from([&] { configurations = implementation.configurations(tried()); });
  if (is_stand_in()) {
    std::erase_if(configurations, [&](const auto& one) { return !implementation.transfers(one); });
  }
  if (configurations.empty()) {
    // Recorded all the same, or every run would try this case again.
    entries_.push_back({.candidate = {&implementation}, .is_default = true});
    if (failure) {
      entries_.back().reject(*failure);
    }
  }
  for (const Configuration& configuration : configurations) {
    TrialEntry& entry = entries_.emplace_back(
        TrialEntry{{&implementation, configuration}, &configuration == &configurations.front()});
    if (crash_guard_.is_quarantined(entry.candidate)) {
      log::warn(entry.candidate.name() + " for " + tried().op->name() + " is " +
                CrashGuard::kReason);
      entry.reject(CrashGuard::kReason);
    }
    if (!past_) {
      continue;
    }
    const auto earlier = std::ranges::find(past_->results, entry.candidate, &Result::candidate);
    if (earlier != past_->results.end() && earlier->finding.verdict == cache::Verdict::kRejected) {
      entry.reject(earlier->finding.reason);
    }
  }
}

std::vector<TrialEntry*> Trial::make_ready(std::vector<TrialEntry*> wanted, const Shadow& data) {
  const auto prepare = [&](TrialEntry* entry) {
    const auto& [implementation, configuration] = entry->candidate;
    if (implementation == nullptr || entry->verdict == cache::Verdict::kRejected) {
      return;
    }
    context_.check();
    const double before = context_.clock().stopwatch_us();
    if (const Rejection failure = rejection_from(
            [&] { entry->plan = implementation->prepare(tried(), configuration, Wait::kYes); })) {
      entry->reject(*failure);
    }
    entry->prepare_us = context_.clock().stopwatch_us() - before;
  };
  {
    const auto compiling = context_.unmetered();
    const ForkGate::Outside while_waiting;
    tbb::parallel_for_each(wanted, [&](TrialEntry* entry) {
      const ForkGate::Inside inside;
      const QuietThread quiet;
      context_.processor().with_device([&] { prepare(entry); });
    });
  }
  for (TrialEntry* entry : wanted) {
    prepare(entry);  // again, now that it is compiled: this is what a new case will cost
    if (!entry->is_running()) {
      continue;
    }
    Rejection fault;
    crash_guard_.watch({&entry->candidate, 1}, [&] {
      fault = validator_.screen(*entry->plan, data, entry->first_host_us);
    });
    if (fault) {
      if (entry->candidate.is_stock()) {
        throw std::runtime_error("stock " + *fault);
      }
      entry->reject(*fault);
    }
    if (entry->candidate.is_stock()) {
      state_.notes.first_stock_us = std::max(state_.notes.first_stock_us, entry->first_host_us);
      entry->first_host_us = state_.notes.first_stock_us;
    }
  }
  std::erase_if(wanted, [](const TrialEntry* entry) { return !entry->is_running(); });
  return wanted;
}

void Trial::time(Timer& timer, const std::vector<TrialEntry*>& entries, int fewest_laps) {
  std::vector<Candidate> candidates(entries.size());
  std::ranges::transform(entries, candidates.begin(), &TrialEntry::candidate);
  crash_guard_.watch(candidates, [&] { timer.run(entries, fewest_laps); });
}

void Trial::time_all() {
  Shadow data = validator_.generate(0);
  Timer timer(tried(), data.operands(), predictor_.stock_us(subject_), state_.slot, context_);
  const auto is_first = [&](const TrialEntry& entry) { return entry.is_default || serves(entry); };
  time(timer, make_ready(those(entries_, is_first), data), 2);
  // A class that keeps changing needs a trusted default soon, far more than the last few percent.
  if (const ClassActivity& activity = *state_.class_activity;
      !activity.is_changing() || activity.trials.get() > 0 || state_.is_recurring()) {
    time(timer, make_ready(promising_alternatives(entries_, subject_, predictor_), data), 1);
  }
  time(timer, finalists(), kFinalLaps);
}

std::vector<TrialEntry*> Trial::finalists() {
  TrialEntry* const stock = &entries_.front();
  std::vector<TrialEntry*> found = those(entries_, [](const TrialEntry& entry) {
    return entry.is_running() && !entry.timing.empty();
  });
  std::ranges::sort(found, {}, least_cost_us);
  const double limit = least_cost_us(found.at(0)) * kFinalistFactor;  // stock is among them
  std::erase_if(found,
                [&](TrialEntry* one) { return one == stock || !(least_cost_us(one) < limit); });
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

Rejection Trial::validate(const Candidate& candidate, const Plan& plan, bool has_passed_probes) {
  const double patience_us =
      data_ == Data::kGenerated ? 0 : state_.activity.patience_us(context_.clock().coarse_now_us());
  Rejection rejection;
  crash_guard_.watch({&candidate, 1}, [&] {
    const bool exact = candidate.implementation->traits().exact;
    const auto breach =
        has_passed_probes ? std::nullopt : validator_.on_generated_data(plan, exact);
    rejection =
        breach ? breach->inequality : validator_.on_the_jobs_data(plan, exact, state_, patience_us);
  });
  return rejection;
}

Rejection Trial::validate(const Candidate& candidate) {
  if (crash_guard_.is_quarantined(candidate)) {
    return CrashGuard::kReason;
  }
  const auto plan = candidate.implementation->prepare(tried(), candidate.configuration, Wait::kYes);
  if (!plan) {
    throw Interrupted("the candidate does not suit a case that fits into memory");
  }
  Rejection rejection = validate(candidate, *plan);
  state_.notes.first_stock_us =
      std::max(state_.notes.first_stock_us, validator_.slowest_stock_us());
  crash_guard_.clear();
  return rejection;
}

Rejection Trial::validate_in_haste(const Candidate& candidate) {
  if (data_ == Data::kAlsoTheJobs) {
    validator_.expect_the_jobs_data(state_);
  }
  return validate(candidate);
}

double Trial::take_error_to_limit() {
  constexpr double kBeyondCompare = 1e9;  // records hold no infinity
  return std::min(kBeyondCompare, validator_.take_error_to_limit());
}

const cache::Finding* Trial::preview_of(const Candidate& candidate) const {
  return past_ && past_->is_preview && past_->winner == candidate
             ? &std::ranges::find(past_->results, candidate, &Result::candidate)->finding
             : nullptr;
}

bool Trial::passes(TrialEntry& entry) {
  if (entry.verdict == cache::Verdict::kTimed) {
    const cache::Finding* const preview = preview_of(entry.candidate);
    if (const Rejection rejection = validate(entry.candidate, *entry.plan, preview != nullptr)) {
      entry.reject(*rejection);
    } else {
      entry.verdict = cache::Verdict::kPassed;
    }
    entry.error_to_limit =
        std::max(take_error_to_limit(), preview != nullptr ? preview->error_to_limit : 0);
  }
  return entry.verdict == cache::Verdict::kPassed;
}

std::size_t Trial::pick_winner() {
  const Timing& stock = entries_.front().timing;
  std::vector<TrialEntry*> faster = those(entries_, [&](const TrialEntry& entry) {
    // One reading has no measurable noise, so it counts only if its lead is plain.
    const bool is_sure =
        entry.timing.count() >= kFinalLaps || cost_us(&entry) * kFinalistFactor < stock.cost_us();
    return entry.is_running() && is_sure && entry.timing.beats(stock);
  });
  // What serves already wins a tie, since chains are compiled for it. Else a default does, which
  // carries best to other cases.
  std::ranges::sort(faster, {}, [&](const TrialEntry* entry) {
    const double default_lead = entry->is_default ? Timing::kLeastGain / 2 : 0;
    return cost_us(entry) * (1 - (serves(*entry) ? Timing::kLeastGain : default_lead));
  });
  const auto winner = std::ranges::find_if(faster, [&](TrialEntry* one) { return passes(*one); });
  return winner == faster.end() ? 0 : *winner - entries_.data();
}

/// Where shapes keep changing, new cases are served by trusted defaults, and there one that is
/// quick to set up can beat a faster one.
void Trial::earn_trust() {
  const double calls = state_.class_activity->calls_per_case();
  const TrialEntry& stock = entries_.front();
  const double limit_us = (cost_us(&stock) + (stock.finding().setup_us / calls)) / kFinalistFactor;
  bool has_gain = false;
  for (TrialEntry& entry : std::span(entries_).subspan(1)) {
    // Its own set-up is left out, because this first time it also had to load its kernels.
    if (entry.is_default && entry.is_running() && !entry.timing.empty() &&
        cost_us(&entry) < limit_us &&
        (predictor_.trusts(subject_, entry.candidate) || passes(entry))) {
      has_gain = true;
    }
  }
  ClassActivity& activity = *state_.class_activity;
  activity.trials.add();
  activity.gains.add(has_gain ? 1 : 0);
  activity.stock_setup_us = stock.finding().setup_us;
}

}  // namespace simmer::tuner
