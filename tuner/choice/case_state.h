#pragma once

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "references/core/case.h"
#include "tuner/choice/activity.h"
#include "tuner/choice/choice.h"
#include "tuner/trial/slot.h"

namespace simmer::tuner {

/// Carries one request at a time from the worker to whichever of the job's threads calls next.
template <typename Request>
class Mailbox {
 public:
  bool has_request() const { return request_.load(std::memory_order_relaxed) != nullptr; }

  /// On the job's thread. False if there was no request, or another thread took it.
  template <typename Handle>
  bool answer(const Handle& handle) {
    Request* const request = request_.exchange(nullptr);
    if (request == nullptr) {
      return false;
    }
    const auto report = c10::make_scope_exit([&] { is_open_ = false; });
    handle(*request);
    return true;
  }

  void post(Request& request) {
    is_open_ = true;
    request_ = &request;
  }

  bool is_answered() const { return !is_open_; }

  /// After this, no other thread touches the request.
  void withdraw() {
    if (request_.exchange(nullptr) != nullptr) {
      is_open_ = false;
    }
    while (is_open_) {
      std::this_thread::yield();
    }
  }

 private:
  std::atomic<Request*> request_ = nullptr;
  std::atomic<bool> is_open_ = false;
};

class LiveTimer;
class Snapshot;

/// A case that has been called at this many separate moments is one that the job repeats. So is one
/// that comes again in the optimizer's next step.
inline constexpr std::int64_t kRecurringTicks = 8;
/// A representative case stands for all sizes, so one slow step does not make it seem to recur.
inline constexpr std::int64_t kRecurringTicksOfAnySize = 4;

inline std::string title_of(const Case& c) { return c.op->name() + " " + c.text(); }

/// The same case where any validated implementation may serve.
inline Case inexact_twin(Case c) {
  c.exact = false;
  return c;
}

/// Which stored winners of the case's inexact twin may serve an exact case.
enum class Borrowing : std::uint8_t { kNothing, kExactWinners, kAnyWinner };

/// What limits a case's choices, so that runs or ranks get the same bits.
struct CaseRules {
  /// Bits may not depend on timing: the job is frozen.
  bool repeatable = false;
  /// Other ranks may compute the same, and count on this one to choose as their bundle says.
  bool follows_bundle = false;
  /// It is exact only because other ranks may compute the same.
  bool is_exact_for_ranks = false;
  Borrowing borrowing = Borrowing::kNothing;
};

/// What kept a case from its trial.
enum class Obstacle : std::uint8_t { kNone, kInterrupted, kNoMemory, kCrashes };

/// Those of each implementation that takes a case.
enum class KernelSet : std::uint8_t { kNone, kDefault, kAll };

/// The part of a case that its calls read and count in. Any thread may use it without a lock. What
/// every call reads comes first, so that it takes few cache lines.
struct CallState {
  CallState(Slot& of_device, double now, std::int64_t ticks_to_recur)
      : slot(of_device), recurring_ticks(ticks_to_recur), activity(now) {}

  bool is_recurring() const {
    return activity.ticks.get() >= recurring_ticks.load(std::memory_order_relaxed);
  }

  Slot& slot;
  std::atomic<std::int64_t> recurring_ticks;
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
};

/// What the worker remembers of a case from one task to the next. No other thread touches it.
struct WorkerNotes {
  bool was_previewed = false;
  bool was_timed_live = false;
  /// The case's calls when the scheduler last saw them rise, and the optimizer's steps by then.
  std::int64_t calls_seen = 0;
  std::int64_t step_of_calls = 0;
  /// The host time of stock's first launch in any trial, after which its set-up is cached.
  double first_stock_us = 0;
  /// For a case that is none of this job's: what the job that met it has recorded.
  double calls_per_case = 0;
};

/// One case in this process: what serves it, and what the tuner wants from it.
struct CaseState : std::enable_shared_from_this<CaseState>, CallState {
  CaseState(Case description, Slot& of_device, double now, CaseRules limits = {},
            std::shared_ptr<ClassActivity> of_class = nullptr)
      : CallState(of_device, now,
                  description.op->declaration().is_representative ? kRecurringTicksOfAnySize
                                                                  : kRecurringTicks),
        c(std::move(description)),
        rules(limits),
        class_activity(std::move(of_class)) {}

  Processor& processor() const { return slot.processor(); }
  /// There must be a class activity.
  Classified classified() const { return {c, class_activity->class_text}; }

  const Case c;
  const CaseRules rules;
  /// Null if no implementation takes the case.
  const std::shared_ptr<ClassActivity> class_activity;
  /// The optimizer's steps before its first call.
  std::int64_t first_step = 0;
  /// For a representative case: how many times as large the job's calls are.
  std::atomic<double> scale = 1;
  /// For the gain's meter; negative until it has asked.
  mutable std::atomic<double> landmark_flops = -1;
  /// For a prediction that serves with no validation queued: the publisher's count of rejections at
  /// which it was last known to be trusted. Else negative.
  std::atomic<std::int64_t> trusted_at = -1;
  std::atomic<Obstacle> obstacle = Obstacle::kNone;
  /// Which of its kernels are being compiled ahead or have been, and which have been.
  std::atomic<KernelSet> precompiling = KernelSet::kNone;
  std::atomic<KernelSet> precompiled = KernelSet::kNone;
  WorkerNotes notes;
};

}  // namespace simmer::tuner
