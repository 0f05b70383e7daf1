#include "tuner/tuner.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "references/core/bypass.h"
#include "tuner/stats/log.h"
#include "tuner/trial/live_calls.h"

namespace simmer::tuner {
namespace {

constexpr double kLongestCacheWaitUs = 30 * kSecond;
constexpr double kLongestReviewGapUs = 3600 * kSecond;
constexpr std::int64_t kTicksBetweenOffers = 1024;

}  // namespace

Tuner::Tuner(Settings settings, const Registry& registry, const cache::Locations& locations,
             ProcessorFactory make_processor, Clock clock,
             const FileSystemFactory& make_file_system)
    : settings_(std::move(settings)),
      registry_(registry),
      clock_(clock),
      has_bundle_(settings_.mode == Mode::kFrozen && !locations.read_only.empty()),
      devices_(std::move(make_processor), registry, clock),
      storage_(
          locations, [this](const std::string& text) { counters_.report_trouble(text); },
          make_file_system),
      crash_guard_(locations.writable, make_file_system, clock),
      choice_logger_(locations.writable, storage_.control_files(), [this] { wake(); }),
      orders_(locations, storage_.control_files(), choice_logger_, clock) {}

void Tuner::wake() try { loop_.wake(); } catch (const std::exception& error) {
  counters_.report_trouble("cannot reach the tuner: " + log::summary(error));
}

DeviceState& Tuner::use_device(c10::Device device) {
  DeviceState& state = devices_.at(device);
  if (!state.is_loaded()) {
    loop_.wake();
  }
  return state;
}

/// Bits that must not depend on the cache or on timing are stock's, so their case is exact. A
/// forced implementation depends on neither, and a bundle is the same for all ranks.
std::shared_ptr<CaseState> Tuner::make_state(Case c, Demands demands, DeviceState& device,
                                             double now) {
  const auto implementations = registry_.implementations(c);
  const bool is_free = !settings_.exact && !chooser_.is_forced(*c.op);
  const bool for_runs = is_free && demands.deterministic;
  const bool for_ranks =
      is_free && demands.shared && !has_bundle_ &&
      std::ranges::any_of(implementations, [](auto* each) { return !each->traits().exact; });
  c.exact = settings_.exact || for_runs || for_ranks;

  CaseRules rules{.repeatable = settings_.mode == Mode::kFrozen,
                  .follows_bundle = has_bundle_ && demands.shared,
                  .is_exact_for_ranks = for_ranks && !for_runs};
  if (for_runs || for_ranks) {
    rules.borrowing =
        rules.repeatable && !for_ranks ? Borrowing::kAnyWinner : Borrowing::kExactWinners;
  }
  auto activity = implementations.empty() ? nullptr : device.activity_of(c, now);
  return case_stats_.track(
      std::make_unique<CaseState>(std::move(c), device.slot(), now, rules, std::move(activity)));
}

void Tuner::await_cache(DeviceState& device) {
  const std::string overdue = "the cache did not load in 30 s";
  if (!cache_is_overdue_ && !device.await_load(kLongestCacheWaitUs)) {
    if (has_bundle_) {
      throw Unrepeatable(overdue);
    }
    cache_is_overdue_ = true;
    counters_.report_trouble(overdue +
                             "; stock serves, so results may differ from those of other runs");
  }
  if (has_bundle_ && !device.has_all_records() && !loop_.is_stopping()) {
    throw Unrepeatable("SIMMER_CACHE_PATH can no longer be read");
  }
}

std::shared_ptr<CaseState> Tuner::admit(Case c, Demands demands) {
  const Bypass bypass;
  const double now = clock_.coarse_now_us();
  DeviceState& device = use_device(c.device);
  const auto state = make_state(std::move(c), demands, device, now);
  counters_.cases_seen.add();
  if (!state->class_activity) {
    state->choices.publish({});
    return state;
  }
  state->first_step = meter_.optimizer_steps();
  state->class_activity->note_arrival(now, state->first_step);
  // Libraries compile only for those.
  if (!state->c.op->declaration().is_representative && state->c.op->work(state->c).tensor_cores) {
    loop_.note_new_case(now);
  }

  const bool repeatable = state->rules.repeatable;
  if (repeatable) {
    await_cache(device);
  }
  if (chooser_.is_forced(*state->c.op) ||
      (device.is_loaded() && !(repeatable && cache_is_overdue_))) {
    publisher_.decide(state, repeatable ? Wait::kYes : Wait::kNo);
    explore(state);
  } else {
    state->choices.publish({});
    if (!repeatable) {
      queue_.add(TaskKind::kDecide, state);
    }
  }
  return state;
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
    queue_.add_untuned(state);
    queue_.add(TaskKind::kTune, state);
  }
}

void Tuner::watch(CaseState& state) {
  const double now = clock_.coarse_now_us();
  const bool is_young = !state.is_recurring();
  const std::int64_t ticks = state.activity.tick(now);
  if (is_young && ticks > 0 && meter_.optimizer_steps() == state.first_step + 1 &&
      state.class_activity && !state.class_activity->keeps_changing()) {
    state.recurring_ticks = ticks;
  }
  if (const double due = state.review_us; due > 0 && now > due) {
    state.review_us = now + std::min(2 * state.activity.age_us(now), kLongestReviewGapUs);
    queue_.add(TaskKind::kReview, state.shared_from_this());
  }
  if (!state.pending) {
    return;
  }
  if (state.trusted_at.load(std::memory_order_relaxed) >= 0) {
    publisher_.watch_unqueued(state, ticks);
  }
  if (is_young) {
    state.class_activity->arrivals.calls.add_alone();
    queue_.last_young_call_us.store(now, std::memory_order_relaxed);
  }
  if (ticks == state.recurring_ticks) {
    queue_.add_untuned(state.shared_from_this());  // now with its rate of calls
    meter_.note_recurring(state, now);
  }
  // Again now and then, in case it was not worth a trial or its trial was interrupted.
  if (ticks == state.recurring_ticks ||
      (ticks > state.recurring_ticks && (std::has_single_bit(static_cast<std::uint64_t>(ticks)) ||
                                         ticks % kTicksBetweenOffers == 0))) {
    queue_.add(TaskKind::kTune, state.shared_from_this());
  }
}

void Tuner::on_call(CaseState& state, const Call& call) try {
  // Optimizers and backward passes run without it.
  if (c10::GradMode::is_enabled()) {
    loop_.note_forward_call();
  }
  watch(state);
  if (state.snapshots.has_request()) {
    Snapshot::offer(state, call);
  }
  if (state.slot.is_wanted()) {
    state.slot.grant();
  }
} catch (const std::exception& error) {
  counters_.report_trouble("cannot reach the tuner: " + log::summary(error));
}

bool Tuner::allows(const CaseState& state, const Candidate& candidate, Epoch epoch) {
  if (orders_.claim_poll()) {
    meter_.consider(!is_idle());
    wake();
  }
  const bool is_allowed = orders_.allows(*state.c.op, candidate, epoch);
  // An order reaches each rank at another call, so those that came after the start would part them.
  if (!state.rules.follows_bundle || is_allowed == orders_.allows(*state.c.op, candidate, 0)) {
    return is_allowed;
  }
  log::warn("calls that other ranks may make too follow new orders from the job's next start");
  return !is_allowed;
}

void Tuner::watch_first_call(const CaseState& state, const Choice& choice, Processor::Body launch) {
  // A forced implementation is the user's choice, and a profile holds no event of ours.
  if (choice.evidence == Evidence::kNone || choice.candidate.is_stock() || loop_.is_paused()) {
    launch();
    return;
  }
  crash_guard_.watch(state.processor(), state.c, choice.candidate, launch);
  // The call has been served, so nothing may throw from here on: stock would apply it again.
  if (settings_.mode == Mode::kTune) {
    wake();  // to close the note
  }
}

void Tuner::await_request(c10::Device device, const TuningLoop::Work& work) {
  constexpr double kPollUs = 100;
  constexpr double kPatienceUs = 5 * kSecond;
  const Bypass bypass;
  std::future<void> done = loop_.request(use_device(device), work);
  // The caller stands in for the job, also for a trial that was under way before.
  while (!is_ready(done)) {
    clock_.sleep_us(kPollUs);
    for (DeviceState* each : devices_.all()) {
      if (each->slot().is_wanted()) {
        each->slot().grant(kPatienceUs);
      }
    }
  }
  try {
    done.get();
  } catch (const std::future_error&) {
    throw Interrupted("the tuner has stopped");
  }
}

void Tuner::run_now(c10::Device device, const TuningLoop::Work& body) {
  await_request(device, [&](DeviceState& state, TrialContext& context) {
    state.processor().run_trial([&] { body(state, context); });
  });
}

cache::Record Tuner::tune_now(const Case& c, double calls_per_case) {
  if (!c.op->accepts(c)) {
    throw std::invalid_argument(c.op->name() + " does not accept the case " + c.text());
  }
  cache::Record record;
  await_request(c.device, [&](DeviceState& device, TrialContext& context) {
    // It is none of the job's cases, so it counts neither in its class nor in the summary.
    const double now = clock_.coarse_now_us();
    const auto state =
        std::make_shared<CaseState>(c, device.slot(), now, CaseRules{},
                                    std::make_shared<ClassActivity>(c.op->class_of(c), now));
    state->notes.calls_per_case = calls_per_case;
    state->choices.publish({});
    record =
        runner_.start({.kind = TaskKind::kTune, .state = state, .is_requested = true}, context);
  });
  return record;
}

bool Tuner::settle(const std::vector<std::shared_ptr<CaseState>>& states, double deadline_us) try {
  if (states.empty()) {
    return true;
  }
  for (bool is_deciding = true; is_deciding;) {
    is_deciding = !queue_.items(TaskKind::kDecide).empty();
    clock_.sleep_us(kMillisecond);
    // Waits for the step in progress, and grants the slots that it asks for.
    await_request(states.front()->c.device, [](DeviceState&, TrialContext&) {});
    if (is_deciding && clock_.now_us() > deadline_us) {
      return false;
    }
  }
  bool has_tuned = false;
  for (const auto& state : states) {
    if (!state->pending || state->retired || !state->c.op->settings_hold(state->c)) {
      continue;
    }
    if (std::exchange(has_tuned, true) && clock_.now_us() > deadline_us) {
      return false;
    }
    bool was_interrupted = false;
    await_request(state->c.device, [&](DeviceState& /*device*/, TrialContext& context) {
      const Task task{.kind = TaskKind::kTune, .state = state, .is_requested = true};
      was_interrupted = state->pending && runner_.run(task, context).was_interrupted;
    });
    if (was_interrupted) {
      return false;
    }
  }
  queue_.last_young_call_us = 0;
  // The worker rests in a moment, unless checks of winners are waiting for the budget.
  clock_.poll(kMillisecond, kSecond, [&] { return loop_.is_asleep(); });
  return true;
} catch (const Interrupted&) {
  return false;  // the tuner has stopped
}

void Tuner::pause() {
  meter_.pause();
  loop_.pause();
}

void Tuner::resume() {
  meter_.resume();
  loop_.resume();
}

void Tuner::note_ending() {
  const bool has_failed = std::ranges::any_of(
      devices_.all(), [](DeviceState* device) { return device->processor().has_failed(); });
  crash_guard_.conclude(has_failed, counters_.has_left_stock());
}

void Tuner::stop(double patience_us) {
  note_ending();
  meter_.pause();
  loop_.stop(patience_us);
}

bool Tuner::is_idle() const {
  const bool is_held_up = loop_.is_paused() && !queue_.is_empty();
  return !is_held_up && loop_.is_asleep() &&
         clock_.coarse_now_us() - queue_.last_young_call_us > kSecond;
}

}  // namespace simmer::tuner
