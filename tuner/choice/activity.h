#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "tuner/device/clock.h"
#include "tuner/stats/counters.h"

namespace simmer::tuner {

/// When and how often something is called. Thread-safe, and approximate under a race.
///
/// Calls come in bursts, one for each layer of a model, so their number does not say whether a case
/// will come back. Its ticks do: the separate moments at which it was called.
class Activity {
 public:
  static constexpr double kTickUs = 50 * kMillisecond;

  explicit Activity(double now) : first_us_(now), last_tick_us_(now - kTickUs) {}

  /// The new number of ticks if this moment is a tick, else 0.
  std::int64_t tick(double now) {
    if (now - last_tick_us() < kTickUs) {
      return 0;
    }
    last_tick_us_.store(now, std::memory_order_relaxed);
    ticks.add();
    return ticks.get();
  }

  double last_tick_us() const { return last_tick_us_.load(std::memory_order_relaxed); }
  double age_us(double now) const { return std::max(now - first_us_, kTickUs); }
  double calls_per_us(double now) const { return static_cast<double>(calls.get()) / age_us(now); }

  /// How long the next call is worth waiting for: a few of the usual gaps. Negative once it is
  /// overdue.
  double patience_us(double now) const {
    const double idle_us = now - last_tick_us();
    const double gap_us =
        (age_us(now) - idle_us) / static_cast<double>(std::max<std::int64_t>(1, ticks.get()));
    return std::min((300 * kMillisecond) + (4 * gap_us) - idle_us, 10 * kSecond);
  }

  Counter calls;
  Counter ticks;

 private:
  double first_us_;
  std::atomic<double> last_tick_us_;
};

/// How the cases of one class come and go in this job.
struct ClassActivity {
  ClassActivity(std::string text, double now) : class_text(std::move(text)), arrivals(now) {}

  /// Whether the job keeps bringing new shapes, rather than repeating those of its first step.
  bool is_changing() const { return arrivals.ticks.get() >= 4; }
  double calls_per_case() const {
    return std::max(1.0,
                    static_cast<double>(arrivals.calls.get()) / static_cast<double>(cases.get()));
  }

  /// A slow first step, a last batch and an evaluation bring new shapes too, so later runs are told
  /// only of a class that has had them in more steps than that.
  bool keeps_changing() const {
    constexpr std::int64_t kTicksWithoutOptimizer = 64;
    return arrival_steps.get() >= 6 ||
           (last_arrival_step == 0 && arrivals.ticks.get() >= kTicksWithoutOptimizer);
  }
  /// `step` counts the steps of the job's optimizers.
  void note_arrival(double now, std::int64_t step) {
    cases.add();
    arrivals.tick(now);
    arrival_steps.add(last_arrival_step.exchange(step) != step ? 1 : 0);
  }

  const std::string class_text;
  Activity arrivals;  // ticks with new cases, and counts the calls of those that are young
  Counter cases;
  Counter arrival_steps;
  std::atomic<std::int64_t> last_arrival_step = 0;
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

}  // namespace simmer::tuner
