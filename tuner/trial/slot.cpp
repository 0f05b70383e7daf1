#include "tuner/trial/slot.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "tuner/stats/profile_range.h"
#include "tuner/trial/trial_context.h"

namespace simmer::tuner {
namespace {

/// A job that calls no op for this long is loading data or saving; the case is tried again later.
constexpr double kLongestWaitUs = 5 * kSecond;
constexpr double kLeastPatienceUs = 20 * kMillisecond;
/// The backlog swings within each step, from nothing to most of the step.
constexpr int kBacklogReadings = 32;

}  // namespace

void Slot::grant(double extra_patience_us) {
  if (processor_.is_capturing()) {
    return;
  }
  std::unique_lock lock(mutex_);
  if (state_ != State::kWanted) {
    return;
  }
  const ProfileRange range("parked for a slot");
  start_->place();
  state_ = State::kParked;
  changed_.notify_all();
  clock_.wait(changed_, lock, patience_us_ + extra_patience_us,
              [&] { return state_ != State::kParked; });
  if (state_.exchange(State::kClosed) == State::kEnqueued) {
    end_->hold_stream();
  }
}

bool Slot::unpark(State next) {
  const std::scoped_lock lock(mutex_);
  const bool was_parked = state_ == State::kParked;
  if (state_ != State::kEnqueued) {
    state_ = was_parked ? next : State::kClosed;
  }
  changed_.notify_all();
  return was_parked;
}

void Slot::note_backlog(double us) {
  backlog_readings_ = std::min(backlog_readings_ + 1, kBacklogReadings);
  backlog_us_ = backlog_us() + ((std::max(us, 0.0) - backlog_us()) / backlog_readings_);
}

bool Slot::use(TrialContext& context, double host_us, Processor::Body launch) {
  const auto unmetered = context.unmetered();
  const auto never_leave_parked = c10::make_scope_exit([&] { unpark(State::kClosed); });
  // The job may not yet have woken from the last slot.
  if (!context.await([&] { return state_ == State::kClosed; }, kLongestWaitUs)) {
    throw Interrupted("the job is stalled");
  }
  {
    std::unique_lock lock(mutex_);
    if (!start_) {
      start_ = processor_.make_event();
      end_ = processor_.make_event();
    }
    patience_us_ = kLeastPatienceUs + (3 * host_us);
    state_ = State::kWanted;
    const double deadline = clock_.now_us() + kLongestWaitUs;
    while (
        !clock_.wait(changed_, lock, 5 * kMillisecond, [&] { return state_ != State::kWanted; })) {
      context.check();
      if (clock_.now_us() > deadline) {
        throw Interrupted("the job granted no slot");
      }
    }
  }

  const ProfileRange range("slot");
  const double parked_at = clock_.stopwatch_us();
  start_->hold_stream();
  launch();
  end_->place();
  const double parked_us = clock_.stopwatch_us() - parked_at;
  const bool undisturbed = unpark(State::kEnqueued);
  context.await(*end_);
  const double length_us = std::max(parked_us, end_->us_since(*start_));
  note_backlog(clock_.stopwatch_us() - parked_at - length_us);
  context.charge(length_us);
  return undisturbed;
}

}  // namespace simmer::tuner
