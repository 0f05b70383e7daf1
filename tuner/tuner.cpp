// The tuner's side of the job's threads. Nothing here waits for a trial.

#include "tuner/tuner.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "references/core/bypass.h"
#include "tuner/choice/unrepeatable.h"
#include "tuner/stats/log.h"
#include "tuner/validation/snapshot.h"

namespace simmer::tuner {
namespace {

constexpr double kLongestCacheWaitUs = 30 * kSecond;
constexpr double kLongestReviewGapUs = 3600 * kSecond;
constexpr double kLongestPauseWaitUs = 10 * kSecond;
constexpr std::int64_t kTicksBetweenOffers = 1024;

}  // namespace

Tuner::Tuner(Settings settings, const Registry& registry, cache::Locations locations,
             ProcessorFactory make_processor)
    : settings_(std::move(settings)),
      registry_(registry),
      make_processor_(std::move(make_processor)),
      has_bundle_(settings_.mode == Mode::kFrozen && !locations.read_only.empty()),
      probation_(locations.writable),
      oversight_(locations),
      journal_(locations.writable, [this](const std::string& text) { report_trouble(text); }),
      store_(std::move(locations), [this](const std::string& text) { report_trouble(text); }) {}

void Tuner::report_trouble(const std::string& message) {
  counters_.troubles.add();
  log::warn(message);
}

DeviceState& Tuner::site_of(c10::Device device) {
  const std::scoped_lock lock(sites_mutex_);
  const std::pair key(device.type(), device.index());
  if (!sites_.contains(key)) {
    sites_.emplace(key, std::make_unique<DeviceState>(make_processor_(device), registry_));
  }
  DeviceState& site = *sites_.at(key);
  if (!site.is_loaded()) {
    worker_.wake();
  }
  return site;
}

/// Bits that must not depend on the cache or on timing are stock's, so their case is exact. A
/// forced implementation depends on neither, and a bundle is the same for all ranks.
std::shared_ptr<CaseState> Tuner::make_state(Case c, Demands demands, DeviceState& site,
                                             double now) {
  const auto implementations = registry_.implementations(c);
  const bool is_free = !settings_.exact && !chooser_.is_forced(*c.op);
  const bool for_runs = is_free && demands.deterministic;
  const bool for_ranks =
      is_free && demands.shared && !has_bundle_ &&
      std::ranges::any_of(implementations, [](auto* each) { return !each->traits().exact; });
  c.exact = settings_.exact || for_runs || for_ranks;

  auto state = tally_.make_state(std::move(c), site, now);
  state->repeatable = settings_.mode == Mode::kFrozen;
  state->follows_bundle = has_bundle_ && demands.shared;
  state->is_exact_for_ranks = for_ranks && !for_runs;
  if (for_runs || for_ranks) {
    state->borrowing =
        state->repeatable && !for_ranks ? Borrowing::kAnyWinner : Borrowing::kExactWinners;
  }
  if (!implementations.empty()) {
    const Op& op = *state->c.op;
    state->class_text = op.class_of(state->c);
    state->class_activity = site.activity_of(op.name() + " " + state->class_text, now);
  }
  return state;
}

void Tuner::await_cache(DeviceState& site) {
  const std::string overdue = "the cache did not load in 30 s";
  if (!cache_is_overdue_ && !site.await_load(kLongestCacheWaitUs)) {
    if (has_bundle_) {
      throw Unrepeatable(overdue);
    }
    cache_is_overdue_ = true;
    report_trouble(overdue + "; stock serves, so results may differ from those of other runs");
  }
  if (has_bundle_ && !site.has_all_records() && !worker_.stopping()) {
    throw Unrepeatable("SIMMER_CACHE_PATH can no longer be read");
  }
}

std::shared_ptr<CaseState> Tuner::admit(Case c, Demands demands) {
  const Bypass bypass;
  const double now = coarse_now_us();
  DeviceState& site = site_of(c.device);
  const auto state = make_state(std::move(c), demands, site, now);
  counters_.cases_seen.add();
  if (!state->class_activity) {
    state->choices.publish({});
    return state;
  }

  const Op& op = *state->c.op;
  state->class_activity->cases.add();
  state->class_activity->arrivals.tick(now);
  precompiler_.note_new_case(now);

  if (state->repeatable) {
    await_cache(site);
  }
  if (chooser_.is_forced(op) || (site.is_loaded() && !(state->repeatable && cache_is_overdue_))) {
    apply(state, state->repeatable ? Wait::kYes : Wait::kNo);
    explore(state);
  } else {
    state->choices.publish({});
    if (!state->repeatable) {
      enqueue(TaskKind::kDecide, state);
    }
  }
  return state;
}

void Tuner::apply(const std::shared_ptr<CaseState>& state, Wait wait) {
  Decision decision;
  try {
    decision = chooser_.decide(*state, wait);
  } catch (const Unrepeatable&) {
    throw;
  } catch (const std::exception& error) {
    if (state->follows_bundle) {
      throw Unrepeatable(log::summary(error));
    }
    report_trouble("stock serves " + state->c.op->name() + ": " + log::summary(error));
    decision.is_final = true;
  }
  const bool may_tune = settings_.mode == Mode::kTune && !decision.is_final;
  const bool needs_validation = may_tune && !decision.choice.validated;
  counters_.cases_from_cache.add(decision.is_stored ? 1 : 0);
  publish(*state, std::move(decision.choice));
  state->pending = may_tune;
  if (probation_.keeps_run_on_stock()) {
    tally_.note_postponed(*state, StockReason::kCrashes);
  }
  // Calls that came before this decision, as while the cache loads, were not watched.
  if (may_tune && !state->is_recurring()) {
    last_young_call_us_.store(coarse_now_us(), std::memory_order_relaxed);
  }
  if ((may_tune || state->is_exact_for_ranks) && !state->class_activity->is_changing()) {
    note_untuned(state);
  }
  if (decision.may_improve_with_wait) {
    enqueue(TaskKind::kDecide, state);
  } else if (needs_validation) {
    enqueue(TaskKind::kValidate, state);
  }
}

void Tuner::publish(CaseState& state, Choice choice) {
  // A review may change the choice, and with it the bits.
  const bool is_reviewed =
      choice.plan && choice.evidence == Evidence::kMeasured && !state.repeatable;
  state.review_us = is_reviewed ? coarse_now_us() + settings_.first_review_us : 0;
  if (!choice.plan && state.is_recurring()) {
    count_spared_setup(state, 0);  // it was only put off
  }
  state.choices.publish(std::move(choice));
  oversight_.note_choice(state.c, state.choices);
}

void Tuner::explore(const std::shared_ptr<CaseState>& state) {
  // Where no shape comes twice, a sample of them is tuned so that the model can serve the rest.
  ClassActivity& activity = *state->class_activity;
  constexpr double kSamplesPerDoublingWithoutGain = 0.2;
  const double wanted = std::log2(static_cast<double>(activity.cases.get())) *
                        (activity.gains.get() > 0 ? 1 : kSamplesPerDoublingWithoutGain);
  if (state->pending && activity.is_changing() &&
      static_cast<double>(activity.explored.get()) < wanted) {
    activity.explored.add();
    note_untuned(state);
    enqueue(TaskKind::kTune, state);
  }
}

void Tuner::note_untuned(std::shared_ptr<CaseState> state) {
  if (met_.add(std::move(state))) {
    worker_.wake();
  }
}

void Tuner::enqueue(TaskKind chore, std::shared_ptr<CaseState> state) {
  const auto dropped = queue_.add(chore, std::move(state));
  if (dropped && (chore == TaskKind::kDecide || chore == TaskKind::kValidate)) {
    // It must not go on unvalidated or undecided. If it comes back, it starts afresh.
    dropped->retired = true;
  }
  worker_.wake();
}

void Tuner::watch(CaseState& state) {
  const double now = coarse_now_us();
  const bool is_young = !state.is_recurring();
  const std::int64_t ticks = state.activity.tick(now);
  if (const double due = state.review_us; due > 0 && now > due) {
    state.review_us = now + std::min(2 * state.activity.age_us(now), kLongestReviewGapUs);
    enqueue(TaskKind::kReview, state.shared_from_this());
  }
  if (!state.pending) {
    return;
  }
  if (is_young) {
    state.class_activity->arrivals.calls.add_alone();
    last_young_call_us_.store(now, std::memory_order_relaxed);
  }
  if (ticks == kRecurringTicks) {
    note_untuned(state.shared_from_this());  // now with its rate of calls
  }
  // Again now and then, in case it was not worth a trial or its trial was interrupted.
  if (ticks >= kRecurringTicks && (std::has_single_bit(static_cast<std::uint64_t>(ticks)) ||
                                   ticks % kTicksBetweenOffers == 0)) {
    enqueue(TaskKind::kTune, state.shared_from_this());
  }
}

void Tuner::attend(CaseState& state, const Call& call) {
  try {
    watch(state);
    if (state.snapshots.has_request()) {
      Snapshot::offer(state, state.site.processor(), call);
    }
    if (state.site.slot().is_wanted()) {
      state.site.slot().grant();
    }
  } catch (const std::exception& error) {
    report_trouble("cannot reach the tuner: " + log::summary(error));
  }
}

bool Tuner::allows(const CaseState& state, const Candidate& candidate, Epoch epoch) {
  try {
    if (oversight_.wants_attention()) {
      worker_.wake();
    }
  } catch (const std::exception& error) {
    report_trouble("cannot reach the tuner: " + log::summary(error));
  }
  const bool is_allowed = oversight_.allows(*state.c.op, candidate, epoch);
  // An order reaches each rank at another call, so those that came after the start would part them.
  if (!state.follows_bundle || is_allowed == oversight_.allows(*state.c.op, candidate, 0)) {
    return is_allowed;
  }
  log::warn("calls that other ranks may make too follow new orders from the job's next start");
  return !is_allowed;
}

void Tuner::watch_first_call(const CaseState& state, const Choice& choice, Processor::Body launch) {
  // A forced implementation is the user's choice, and a profile holds no event of ours.
  if (choice.evidence == Evidence::kNone || choice.candidate.is_stock() || pauses_ > 0) {
    launch();
    return;
  }
  probation_.watch(state.site.processor(), state.c, choice.candidate, launch);
  // The call has been served, so nothing may throw from here on: stock would apply it again.
  try {
    if (settings_.mode == Mode::kTune) {
      worker_.wake();  // to close the note
    }
  } catch (const std::exception& error) {
    report_trouble("cannot reach the tuner: " + log::summary(error));
  }
}

void Tuner::count_spared_setup(CaseState& state, std::int64_t ns) {
  counters_.spared_setup_ns.add(ns - state.spared_setup_ns.exchange(ns));
}

void Tuner::pause() {
  ++pauses_;
  const double deadline = now_us() + kLongestPauseWaitUs;
  const auto wait_until = [&](const auto& is_done) {
    while (!is_done() && now_us() < deadline) {
      sleep_us(200);
    }
  };
  if (!worker_.is_asleep()) {
    // It comes after the step in progress, and waits for what an interrupted trial has enqueued.
    const std::future<void> rested = errands_.add([this] { rest(); });
    worker_.wake();
    wait_until([&] { return rested.wait_for(as_duration(0)) == std::future_status::ready; });
  }
  precompiler_.cancel();
  wait_until([&] { return precompiler_.is_asleep(); });
}

void Tuner::resume() {
  if (--pauses_ == 0 && !sites().empty()) {
    worker_.wake();
  }
}

void Tuner::note_ending() {
  const bool has_failed = std::ranges::any_of(
      sites(), [](DeviceState* site) { return site->processor().has_failed(); });
  probation_.conclude(has_failed, counters_.calls().replaced > 0);
}

bool Tuner::is_idle() const {
  const bool is_held_up = pauses_ > 0 && !queue_.is_empty();
  return !is_held_up && worker_.is_asleep() && coarse_now_us() - last_young_call_us_ > kSecond;
}

void Tuner::stop(double patience_us) {
  errands_.close();
  note_ending();
  // Exiting under a compiler or a library call would crash, so those get long; a file system that
  // hangs does not.
  constexpr double kPollUs = 250 * kMillisecond;
  precompiler_.stop(0);
  for (int poll = 1; !worker_.stop(kPollUs); ++poll) {
    if (poll * kPollUs >= patience_us || (poll > 1 && in_store_)) {
      break;
    }
  }
  precompiler_.stop(patience_us);
}

}  // namespace simmer::tuner
