// The tuner's side of the job's threads. Nothing here waits for a trial.

#include "tuner/tuner.h"

#include <bit>
#include <cmath>
#include <utility>

#include "references/bypass.h"
#include "tuner/log.h"
#include "tuner/validation/snapshot.h"

namespace simmer::tuner {
namespace {

constexpr double kLongestCacheWaitUs = 30 * kSecond;
constexpr double kLongestReviewGapUs = 3600 * kSecond;
constexpr std::int64_t kTicksBetweenOffers = 1024;

}  // namespace

Tuner::Tuner(Settings settings, const Registry& registry, cache::Locations locations,
             ProcessorFactory make_processor)
    : settings_(std::move(settings)),
      registry_(registry),
      make_processor_(std::move(make_processor)),
      oversight_(locations),
      journal_(locations.writable, [this](const std::string& text) { report_trouble(text); }),
      store_(std::move(locations), [this](const std::string& text) { report_trouble(text); }) {}

void Tuner::report_trouble(const std::string& message) {
  counters_.troubles.add();
  log::warn(message);
}

Site& Tuner::site_of(c10::Device device) {
  const std::scoped_lock lock(sites_mutex_);
  const std::pair key(device.type(), device.index());
  if (!sites_.contains(key)) {
    sites_.emplace(key, std::make_unique<Site>(make_processor_(device), registry_));
  }
  Site& site = *sites_.at(key);
  if (!site.is_loaded()) {
    worker_.wake();
  }
  return site;
}

std::shared_ptr<CaseState> Tuner::admit(Case c, bool deterministic) {
  const Bypass bypass;
  const double now = coarse_now_us();
  Site& site = site_of(c.device);
  const bool is_served = !registry_.implementations(c).empty();
  // What a deterministic job learns must not change its bits, so it tunes as an exact one.
  c.exact = settings_.exact || (deterministic && !chooser_.is_forced(*c.op));
  const auto state = tally_.make_state(std::move(c), site, now);
  state->repeatable = deterministic || settings_.mode == Mode::kFrozen;
  state->may_borrow = deterministic && !settings_.exact;
  counters_.cases_seen.add();
  if (!is_served) {
    state->choices.publish({});
    return state;
  }

  const Op& op = *state->c.op;
  state->class_text = op.class_of(state->c);
  state->class_activity = site.activity_of(op.name() + " " + state->class_text, now);
  state->class_activity->cases.add();
  state->class_activity->arrivals.tick(now);
  precompiler_.note_new_case(now);

  if (state->repeatable && !cache_is_overdue_ && !site.await_load(kLongestCacheWaitUs)) {
    cache_is_overdue_ = true;
    report_trouble(
        "the cache did not load in 30 s; stock serves, so results may differ from "
        "those of other runs");
  }
  if (chooser_.is_forced(op) || (site.is_loaded() && !(state->repeatable && cache_is_overdue_))) {
    apply(state, state->repeatable ? Wait::kYes : Wait::kNo);
    explore(state);
  } else {
    state->choices.publish({});
    if (!state->repeatable) {
      enqueue(Chore::kDecide, state);
    }
  }
  return state;
}

void Tuner::apply(const std::shared_ptr<CaseState>& state, Wait wait) {
  Decision decision;
  try {
    decision = chooser_.decide(*state, wait);
  } catch (const std::exception& error) {
    report_trouble("stock serves " + state->c.op->name() + ": " + log::summary(error));
    decision.is_final = true;
  }
  const bool may_tune = settings_.mode == Mode::kTune && !decision.is_final;
  const bool needs_validation = may_tune && !decision.choice.validated;
  counters_.cases_from_cache.add(decision.is_stored ? 1 : 0);
  publish(*state, std::move(decision.choice));
  state->pending = may_tune;
  // Calls that came before this decision, as while the cache loads, were not watched.
  if (may_tune && !state->is_recurring()) {
    last_young_call_us_.store(coarse_now_us(), std::memory_order_relaxed);
  }
  if (may_tune && !state->class_activity->is_changing()) {
    note_untuned(state);
  }
  if (decision.may_improve_with_wait) {
    enqueue(Chore::kDecide, state);
  } else if (needs_validation) {
    enqueue(Chore::kValidate, state);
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
    enqueue(Chore::kTune, state);
  }
}

void Tuner::note_untuned(std::shared_ptr<CaseState> state) {
  if (met_.add(std::move(state))) {
    worker_.wake();
  }
}

void Tuner::enqueue(Chore chore, std::shared_ptr<CaseState> state) {
  const auto dropped = queue_.add(chore, std::move(state));
  if (dropped && (chore == Chore::kDecide || chore == Chore::kValidate)) {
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
    enqueue(Chore::kReview, state.shared_from_this());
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
    enqueue(Chore::kTune, state.shared_from_this());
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

bool Tuner::allows(const Op& op, const Candidate& candidate, Epoch epoch) {
  try {
    if (oversight_.wants_attention()) {
      worker_.wake();
    }
  } catch (const std::exception& error) {
    report_trouble("cannot reach the tuner: " + log::summary(error));
  }
  return oversight_.allows(op, candidate, epoch);
}

void Tuner::count_spared_setup(CaseState& state, std::int64_t ns) {
  counters_.spared_setup_ns.add(ns - state.spared_setup_ns.exchange(ns));
}

bool Tuner::is_idle() const {
  return worker_.is_asleep() && coarse_now_us() - last_young_call_us_ > kSecond;
}

void Tuner::stop(double patience_us) {
  errands_.close();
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
