#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "tuner/choice/case_state.h"
#include "tuner/gain/sample_schedule.h"
#include "tuner/gain/step_finder.h"
#include "tuner/gain/step_sample.h"
#include "tuner/gain/stock_switch.h"
#include "tuner/settings.h"
#include "tuner/stats/choice_logger.h"

namespace simmer::tuner {

/// Measures what Simmer gains, by letting stock serve a few of the job's steps now and then. If
/// stock is faster, it goes on serving until a later sample says otherwise. Thread-safe.
///
/// Steps are marked at *landmarks*: calls that are mostly arithmetic. An event ends a chain, and in
/// front of those it ends anyway.
class GainMeter {
 public:
  /// The result goes into `counters`. `wake` calls the worker, which must then poll().
  GainMeter(const Settings& settings, Counters& counters, ChoiceLogger& logger, Clock clock,
            std::function<void()> wake);

  /// Whether every call has to pass on_call().
  bool is_sampling() const { return is_sampling_.load(std::memory_order_relaxed); }
  const StockSwitch& stock_switch() const { return stock_; }
  std::int64_t optimizer_steps() const { return schedule_.steps(); }
  bool stands_aside() const { return stands_aside_; }

  // On the job's threads. These two begin a sample if one is due.
  void on_optimizer(bool has_ranks, bool is_tuning);
  void consider(bool is_tuning);
  void on_call(const CaseState& state, Epoch epoch);
  /// An untuned case has turned out to recur. If it is new work, the last sample no longer holds.
  void note_recurring(const CaseState& state, double now);

  /// On the worker. True while a sample lasts, during which no trial may start.
  bool poll();
  /// Whether a sample lasts and still gets its steps. A trial that has started waits meanwhile.
  bool is_timing_steps() const;
  /// Once much has been spent that was only estimated, a phase's first sample cannot wait.
  void note_winnings_spent(double us);
  /// The time saved: the estimate, less the share of it that the last sample did not find.
  double winnings_us() const;

  /// Drops the sample in progress, and begins none until as many resume()s.
  void pause();
  void resume() { --pauses_; }

 private:
  struct Attempt {
    bool follows_optimizer = false;
    bool interrupts_tuning = false;
    double estimate_before_us = 0;
    std::int64_t served_before = 0;
    double last_mark_us = 0;
    double longest_step_us = 0;
    double sequence_since_us = 0;
    double estimated_us_per_step = 0;
    bool has_step_ended = false;  // and the next landmark begins the next
    /// Stock has not shown how much it would save for the backward pass of some call.
    bool may_need_more_memory = false;
    steps::StepFinder finder;
    std::unique_ptr<StepSample> sample;
  };

  double age_us() const { return clock_.coarse_now_us() - started_us_; }
  double estimate_us() const { return static_cast<double>(counters_.calls().saved_ns) / 1e3; }
  void begin(bool is_tuning);
  void on_landmark(const CaseState& state, Epoch epoch, double flops);
  void on_boundary(std::optional<steps::Boundary> boundary);
  void mark(Processor& processor, Epoch epoch);
  /// After the first block: whether stock's steps are safe, and worth taking.
  bool may_go_on();
  bool is_overdue() const;
  void conclude(Gain gain);
  void give_up(WhyUnmeasured why);
  void end();
  void let_stock_serve(bool on);

  Counters& counters_;
  ChoiceLogger& logger_;
  const Clock clock_;
  const std::function<void()> wake_;
  const double started_us_ = clock_.coarse_now_us();
  const bool is_allowed_;

  std::atomic<bool> is_sampling_ = false;
  StockSwitch stock_;
  std::atomic<bool> stands_aside_ = false;
  std::atomic<int> pauses_ = 0;

  mutable std::mutex mutex_;
  SampleSchedule schedule_;
  bool has_ranks_;
  bool has_tried_ = false;
  bool is_urgent_ = false;
  bool has_lost_ = false;                 // in the last sample
  std::optional<double> measured_at_us_;  // in this phase
  double measured_share_ = 1;             // of this phase's estimate
  double earlier_estimate_us_ = 0;        // of the phases before it
  double earlier_winnings_us_ = 0;
  std::unique_ptr<Attempt> attempt_;
};

}  // namespace simmer::tuner
