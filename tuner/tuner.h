#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "cache/control/crash_log.h"
#include "cache/store.h"
#include "tuner/choice/chooser.h"
#include "tuner/choice/oversight.h"
#include "tuner/history/device_state.h"
#include "tuner/history/untuned_cases.h"
#include "tuner/schedule/precompiler.h"
#include "tuner/schedule/request_queue.h"
#include "tuner/schedule/scheduler.h"
#include "tuner/schedule/worker.h"
#include "tuner/stats/case_stats.h"
#include "tuner/stats/counters.h"
#include "tuner/stats/progress.h"
#include "tuner/trial/trial.h"

namespace simmer::tuner {

/// What a call asks of its bits.
struct Demands {
  bool deterministic = false;  // the same in every run
  bool shared = false;         // the same on other ranks that make this call

  std::int64_t bits() const { return (deterministic ? 1 : 0) | (shared ? 2 : 0); }
};

/// Keeps each case served by the best that is known, and finds out more in the background.
/// Thread-safe. Its own trouble costs a warning and a counter, and throws only as Unrepeatable.
class Tuner {
 public:
  using ProcessorFactory = std::function<std::unique_ptr<Processor>(c10::Device)>;

  Tuner(Settings settings, const Registry& registry, cache::Locations locations,
        ProcessorFactory make_processor);

  /// A new case, with its first choice made. Waits for the cache and the compiler only in a frozen
  /// job. Throws if the device cannot be used.
  std::shared_ptr<CaseState> admit(Case c, Demands demands);

  /// Whether the case's next call must go through attend().
  static bool is_curious(const CaseState& state) {
    // Once a case is known to recur, a sample of its calls tells enough.
    constexpr std::int64_t kSampledCalls = 16;
    const Activity& activity = state.activity;
    const bool is_watched = state.pending.load(std::memory_order_relaxed) ||
                            state.review_us.load(std::memory_order_relaxed) > 0;
    return (is_watched && (!state.is_recurring() || activity.calls.get() % kSampledCalls == 0)) ||
           state.site.slot().is_wanted() || state.snapshots.has_request();
  }

  /// Before a call: notes it, and lends the tuner what it has asked the job for.
  void attend(CaseState& state, const Call& call);
  /// Before a call that would leave stock: whether the operator's orders let it.
  bool allows(const CaseState& state, const Candidate& candidate, Epoch epoch);
  /// Runs a choice's first call, so that later runs can tell if it has killed the process.
  void watch_first_call(const CaseState& state, const Choice& choice, Processor::Body launch);
  /// Puts `ns` in the place of what the case was taken to save on stock's set-up.
  void count_spared_setup(CaseState& state, std::int64_t ns);

  // For a caller that waits. These ignore the budget, and throw what the trial throws.
  /// Runs `body` as a trial on the worker, and meanwhile grants the slots that it asks for.
  void run_now(c10::Device device, const std::function<void(DeviceState&, TrialContext&)>& body);
  /// Tunes the case on generated data and stores its record. Its settings must hold.
  cache::Record tune_now(const Case& c);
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
  bool is_asleep() const { return worker_.is_asleep(); }

  Counters& counters() { return counters_; }
  Oversight& oversight() { return oversight_; }
  Totals totals() const { return tally_.totals(queue_); }
  void report_trouble(const std::string& message);

 private:
  // On the job's threads.
  DeviceState& site_of(c10::Device device);
  std::shared_ptr<CaseState> make_state(Case c, Demands demands, DeviceState& site, double now);
  void await_cache(DeviceState& site);
  void watch(CaseState& state);
  void publish(CaseState& state, Choice choice);
  void explore(const std::shared_ptr<CaseState>& state);
  void apply(const std::shared_ptr<CaseState>& state, Wait wait);
  void note_untuned(std::shared_ptr<CaseState> state);
  void enqueue(TaskKind chore, std::shared_ptr<CaseState> state);

  // On the worker's thread.
  Worker::Next step();
  std::vector<DeviceState*> sites() const;
  void load(DeviceState& site);
  void append(const cache::Record& record);
  void store_untuned();
  void show_progress();
  void rest();
  /// Takes over what other ranks have stored meanwhile.
  void catch_up(DeviceState& site);
  /// Whether the case needs no trial, now that its record is applied if it has a whole one.
  bool adopt_record(const std::shared_ptr<CaseState>& state);
  std::optional<Task> next_task();
  Budget ledger() const;
  void run_task(const Task& task);
  void run_trial(const Task& task, TrialContext& context);
  void on_largest_that_fits(CaseState& state, Trial::Data data, TrialContext& context,
                            c10::function_ref<void(Trial&)> body);
  cache::Record tune(CaseState& state, Trial& trial);
  void validate(CaseState& state, Trial& trial);
  bool survives_live_timing(CaseState& state, TrialContext& context);
  void return_to_stock(CaseState& state, std::vector<cache::Finding> findings);
  cache::Record conclude(const CaseState& state, std::vector<cache::Finding> findings,
                         std::size_t winner);
  void withdraw_untrusted();

  const Settings settings_;
  const Registry& registry_;
  const ProcessorFactory make_processor_;
  /// The job is frozen, and names what it reads.
  const bool has_bundle_;
  const double started_us_ = now_us();
  Counters counters_;
  CaseStats tally_{settings_};  // before all that holds a case
  Progress progress_{counters_};
  ServingCrashGuard probation_;
  Chooser chooser_{settings_, registry_, probation_};
  Queue queue_;
  Scheduler scheduler_{queue_, registry_};
  RankSchedule bursts_{settings_.ranks};
  RequestQueue errands_;
  UntunedCases met_;
  Oversight oversight_;
  cache::CrashLog journal_;
  cache::Store store_;
  std::atomic<bool> in_store_ = false;
  std::atomic<bool> cache_is_overdue_ = false;
  std::atomic<int> pauses_ = 0;
  std::atomic<double> last_young_call_us_ = 0;

  mutable std::mutex sites_mutex_;
  std::map<std::pair<c10::DeviceType, c10::DeviceIndex>, std::unique_ptr<DeviceState>> sites_;

  Precompiler precompiler_{registry_};
  Worker worker_{[this] { return step(); }};  // last, so that it stops first
};

}  // namespace simmer::tuner
