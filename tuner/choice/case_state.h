#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "references/core/case.h"
#include "tuner/choice/activity.h"
#include "tuner/choice/choice.h"
#include "tuner/choice/mailbox.h"

namespace simmer::tuner {

class LiveTimer;
class DeviceState;
class Snapshot;

/// A case that has been called at this many separate moments is one that the job repeats.
inline constexpr std::int64_t kRecurringTicks = 8;

/// How the cases of one class come and go in this job.
struct ClassActivity {
  explicit ClassActivity(double now) : arrivals(now) {}

  /// Whether the job keeps bringing new shapes, rather than repeating those of its first step.
  bool is_changing() const { return arrivals.ticks.get() >= 4; }
  double calls_per_case() const {
    return std::max(1.0,
                    static_cast<double>(arrivals.calls.get()) / static_cast<double>(cases.get()));
  }

  Activity arrivals;  // ticks with new cases, and counts the calls of those that are young
  Counter cases;
  Counter explored;  // cases queued for the class's sake
  Counter trials;    // since the class began to change
  Counter gains;     // those of them that found something clearly better than stock
  /// The shortest time from a new case's call to its thread's next: at least the set-up that each
  /// case costs the job. 0 while unknown.
  std::atomic<double> first_call_us = 0;
  /// The latest such time where stock served the call.
  std::atomic<double> stock_first_call_us = 0;
  double stock_setup_us = 0;  // in the last of those trials; the worker's alone
};

/// The same case where any validated implementation may serve.
inline Case inexact_twin(Case c) {
  c.exact = false;
  return c;
}

/// Which stored winners of the case's inexact twin may serve an exact case.
enum class Borrowing : std::uint8_t { kNothing, kExactWinners, kAnyWinner };

/// One case in this process: what serves it and what the tuner wants from it. Shared between the
/// hooks and the tuner.
struct CaseState : std::enable_shared_from_this<CaseState> {
  CaseState(Case description, DeviceState& place, double now)
      : site(place), activity(now), c(std::move(description)) {}

  bool is_recurring() const { return activity.ticks.get() >= kRecurringTicks; }

  // Every call reads these, so they stand together.
  DeviceState& site;
  /// Still to be tuned.
  std::atomic<bool> pending = false;
  /// When its winner is next checked in the running job; 0 for never.
  std::atomic<double> review_us = 0;
  Mailbox<Snapshot> snapshots;
  /// Its next call is to be admitted as a new case.
  std::atomic<bool> retired = false;
  ChoiceHistory choices;
  Activity activity;
  Mailbox<LiveTimer> timers;
  /// The calls that left stock, and what they are estimated to have saved.
  Counter replaced_calls;
  Counter saved_ns;
  /// What it saved by never making stock set up.
  std::atomic<std::int64_t> spared_setup_ns = 0;

  const Case c;
  /// Bits may not depend on timing: the job is frozen.
  bool repeatable = false;
  /// Other ranks may compute the same, and count on this one to choose as their bundle says.
  bool follows_bundle = false;
  /// It is exact only because other ranks may compute the same.
  bool is_exact_for_ranks = false;
  Borrowing borrowing = Borrowing::kNothing;
  std::string class_text;
  std::shared_ptr<ClassActivity> class_activity;
  bool was_timed_live = false;    // the worker's alone
  bool was_compiled_for = false;  // under the precompiler's lock
  /// The host time of stock's first launch in any trial, after which its set-up is cached.
  double first_stock_us = 0;
};

}  // namespace simmer::tuner
