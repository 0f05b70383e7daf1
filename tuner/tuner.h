#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tuner/schedule/tuning_loop.h"

namespace simmer::tuner {

/// What a call asks of its bits.
struct Demands {
  bool deterministic = false;  // the same in every run
  bool shared = false;         // the same on other ranks that make this call

  std::int64_t bits() const { return (deterministic ? 1 : 0) | (shared ? 2 : 0); }
};

/// Keeps each case served by the best that is known, and finds out more in the background. This
/// class is what the job's threads call, and it owns the parts that do the rest.
///
/// Thread-safe. Its own trouble costs a warning and a counter, and throws only as Unrepeatable.
class Tuner {
 public:
  Tuner(Settings settings, const Registry& registry, const cache::Locations& locations,
        ProcessorFactory make_processor, Clock clock = {},
        const FileSystemFactory& make_file_system = host_file_system);

  /// Before any other call: reads a frozen job's bundle. Returns the trouble if it is not whole.
  std::optional<std::string> read_bundle() {
    return has_bundle_ ? storage_.read_ahead() : std::nullopt;
  }

  /// A new case, with its first choice made. Waits for the cache and the compiler only in a frozen
  /// job. Throws if the device cannot be used.
  std::shared_ptr<CaseState> admit(Case c, Demands demands);

  /// Whether the case's next call must go through on_call().
  static bool needs_callback(const CallState& state) {
    // Once a case is known to recur, a sample of its calls tells enough.
    constexpr std::int64_t kSampledCalls = 16;
    const Activity& activity = state.activity;
    const bool is_watched = state.pending.load(std::memory_order_relaxed) ||
                            state.review_us.load(std::memory_order_relaxed) > 0;
    return (is_watched && (!state.is_recurring() || activity.calls.get() % kSampledCalls == 0)) ||
           state.slot.is_wanted() || state.snapshots.has_request();
  }

  /// Before a call: notes it, and lends the tuner what it has asked the job for.
  void on_call(CaseState& state, const Call& call);
  /// Before a call that would leave stock: whether the operator's orders let it.
  bool allows(const CaseState& state, const Candidate& candidate, Epoch epoch);
  /// Before an optimizer's step.
  void on_optimizer(bool has_ranks) {
    meter_.on_optimizer(has_ranks, !is_idle());
    loop_.note_optimizer();
  }
  /// Runs a choice's first call, so that later runs can tell if it has killed the process.
  void watch_first_call(const CaseState& state, const Choice& choice, Processor::Body launch);
  /// As the publisher's.
  void count_spared_setup(CaseState& state, std::int64_t ns) {
    publisher_.count_spared_setup(state, ns);
  }
  /// Stock has taken over from an implementation that failed.
  void note_failure(const Case& c) { choice_logger_.note_failure(c); }
  /// For ranks that have turned up since the start, with which it shares the budget.
  void note_ranks(int ranks) { ranks_.note_ranks(ranks); }

  // For a caller that waits. These ignore the budget, and throw what the trial throws.
  /// Runs `body` on the worker, with a trial's stream and memory.
  void run_now(c10::Device device, const TuningLoop::Work& body);
  /// Tunes the case on generated data and stores its record. Its settings must hold.
  /// `calls_per_case` is that of the record which named the case.
  cache::Record tune_now(const Case& c, double calls_per_case = 0);
  /// Tunes those of the job's cases that are pending. False if the deadline passed first.
  bool settle(const std::vector<std::shared_ptr<CaseState>>& states, double deadline_us);

  /// For a profiler: returns once the tuner's threads have left the devices, and keeps them away
  /// until as many resume()s. Only requests of a waiting caller still run.
  void pause();
  void resume();

  /// Notes for later runs how this one has ended. stop() does so too.
  void note_ending();
  /// Ends the trial in flight and starts no other. Choices keep serving.
  void stop(double patience_us = 10 * kSecond);
  /// Whether nothing is queued, and no case is too young to tell.
  bool is_idle() const;
  bool is_asleep() const { return loop_.is_asleep(); }

  Clock clock() const { return clock_; }
  Counters& counters() { return counters_; }
  GainMeter& meter() { return meter_; }
  Totals totals() { return case_stats_.totals(queue_); }
  StockReason why_stock(const CaseState& state) const {
    return case_stats_.why_stock(state, queue_);
  }

 private:
  DeviceState& use_device(c10::Device device);
  std::shared_ptr<CaseState> make_state(Case c, Demands demands, DeviceState& device, double now);
  void await_cache(DeviceState& device);
  void explore(const std::shared_ptr<CaseState>& state);
  void watch(CaseState& state);
  /// Does not throw.
  void wake();
  /// Has the worker do `work`, and meanwhile grants the slots that it asks for.
  void await_request(c10::Device device, const TuningLoop::Work& work);

  const Settings settings_;
  const Registry& registry_;
  const Clock clock_;
  /// The job is frozen, and names what it reads.
  const bool has_bundle_;
  std::atomic<bool> cache_is_overdue_ = false;

  Counters counters_;
  CaseStats case_stats_{settings_, clock_};  // before all that holds a case
  Devices devices_;
  Storage storage_;
  ServingCrashGuard crash_guard_;
  ChoiceLogger choice_logger_;
  OrderWatcher orders_;
  Queue queue_{[this] { wake(); }};
  GainMeter meter_{settings_, counters_, choice_logger_, clock_, [this] { wake(); }};
  RankSchedule ranks_{settings_.ranks};
  Chooser chooser_{settings_, registry_, crash_guard_};
  Publisher publisher_{settings_, chooser_, devices_, queue_, counters_, choice_logger_, clock_};
  TrialRunner runner_{registry_, ranks_, devices_, storage_, publisher_, counters_, case_stats_};
  TuningLoop loop_{{settings_, registry_, counters_, devices_, storage_, orders_, choice_logger_,
                    crash_guard_, queue_, meter_, ranks_, publisher_, runner_},
                   clock_};  // last, so that it stops first
};

}  // namespace simmer::tuner
