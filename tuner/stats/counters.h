#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tuner/device/clock.h"
#include "tuner/gain/gain.h"

namespace simmer::tuner {

/// What made a choice, whichever implementation it fell on.
enum class Evidence : std::uint8_t { kNone, kPredicted, kMeasured };

/// A number that any thread may read. It orders nothing.
class Counter {
 public:
  void add(std::int64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  /// For hooks, where a locked instruction costs too much. Racing calls may count as one.
  void add_alone(std::int64_t amount = 1) {
    value_.store(get() + amount, std::memory_order_relaxed);
  }
  std::int64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::int64_t> value_ = 0;
};

/// What changes with every call: Counters while one thread counts, integers once summed.
template <typename Number>
struct CallCounts {
  Number& served_by(Evidence evidence) { return served[static_cast<std::size_t>(evidence)]; }

  std::array<Number, 3> served{};
  Number replaced{};
  Number unvalidated{};
  Number saved_ns{};
};

/// docs/reports.md says what each means. Thread-safe.
class Counters {
 public:
  /// For one thread to count its calls in, for as long as it holds them.
  std::shared_ptr<CallCounts<Counter>> lend_call_counts();
  CallCounts<std::int64_t> calls() const;
  bool has_left_stock() const { return calls().replaced > 0 || fused_calls.get() > 0; }
  /// Counts it, and warns.
  void report_trouble(const std::string& message);

  void note_gain(const Gain& gain, double age_us);
  void note_unmeasured(WhyUnmeasured why);
  Measurement measurement() const;

  Counter spared_setup_ns;  // calls() adds it to the time saved
  Counter spent_ns;
  Counter fused_calls;
  Counter trials;
  Counter reviews;
  Counter measurements;
  Counter sampled_steps;
  Counter demoted;
  Counter cases_seen;
  Counter cases_tuned;
  Counter cases_from_cache;
  Counter rejected;
  Counter troubles;

 private:
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<CallCounts<Counter>>> call_counts_;
  Measurement measurement_;
};

/// Tells a watching user how tuning goes: only when there is news, and ever more seldom. For the
/// worker's thread alone.
class Progress {
 public:
  explicit Progress(const Counters& counters) : counters_(counters) {}

  /// The line to print, if one is due. `waiting` cases are still to be tuned.
  std::optional<std::string> line(std::size_t waiting, double now);

 private:
  struct Limiter {
    bool admits(std::int64_t tuned, double now);

    std::int64_t last_tuned = 0;
    double next_us = 0;
    double gap_us = 5 * kSecond;
  };

  const Counters& counters_;
  // Apart, so that the last line of a stretch of tuning is not lost to the one before it.
  Limiter busy_;
  Limiter done_;
};

}  // namespace simmer::tuner
