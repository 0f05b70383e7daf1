#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace simmer::tuner {

/// What made a choice, whichever implementation it fell on.
enum class Evidence : std::uint8_t { kNone, kPredicted, kMeasured };

/// A number that any thread may add to. It orders nothing.
class Counter {
 public:
  void add(std::int64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  std::int64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::int64_t> value_ = 0;
};

/// docs/settings.md says what each means.
struct Counters {
  Counter& served_by(Evidence evidence) { return served[static_cast<std::size_t>(evidence)]; }
  const Counter& served_by(Evidence evidence) const {
    return served[static_cast<std::size_t>(evidence)];
  }

  std::array<Counter, 3> served;
  Counter replaced_calls;
  Counter unvalidated_calls;
  Counter saved_ns;
  Counter spent_ns;
  Counter trials;
  Counter cases_seen;
  Counter cases_tuned;
  Counter cases_from_cache;
  Counter rejected;
  Counter troubles;
};

}  // namespace simmer::tuner
