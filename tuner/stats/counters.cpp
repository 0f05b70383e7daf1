#include "tuner/stats/counters.h"

#include <fmt/format.h>

#include <algorithm>

#include "cache/text.h"
#include "tuner/stats/log.h"

namespace simmer::tuner {

std::shared_ptr<CallCounts<Counter>> Counters::lend_call_counts() {
  const std::scoped_lock lock(mutex_);
  for (const auto& counts : call_counts_) {
    if (counts.use_count() == 1) {
      return counts;
    }
  }
  return call_counts_.emplace_back(std::make_shared<CallCounts<Counter>>());
}

CallCounts<std::int64_t> Counters::calls() const {
  const std::scoped_lock lock(mutex_);
  CallCounts<std::int64_t> total{.saved_ns = spared_setup_ns.get()};
  for (const auto& counts : call_counts_) {
    for (std::size_t i = 0; i < total.served.size(); ++i) {
      total.served[i] += counts->served[i].get();
    }
    total.replaced += counts->replaced.get();
    total.unvalidated += counts->unvalidated.get();
    total.saved_ns += counts->saved_ns.get();
  }
  return total;
}

void Counters::report_trouble(const std::string& message) {
  troubles.add();
  log::warn(message);
}

void Counters::note_gain(const Gain& gain, double age_us) {
  const std::scoped_lock lock(mutex_);
  measurement_ = {gain, age_us};
  measurements.add();
}

void Counters::note_unmeasured(WhyUnmeasured why) {
  const std::scoped_lock lock(mutex_);
  measurement_.why_not = why;
}

Measurement Counters::measurement() const {
  const std::scoped_lock lock(mutex_);
  return measurement_;
}

bool Progress::Limiter::admits(std::int64_t tuned, double now) {
  constexpr double kLongestGapUs = 600 * kSecond;
  if (tuned == last_tuned || now < next_us) {
    return false;
  }
  last_tuned = tuned;
  next_us = now + gap_us;
  gap_us = std::min(2 * gap_us, kLongestGapUs);
  return true;
}

std::optional<std::string> Progress::line(std::size_t waiting, double now) {
  const std::int64_t tuned = counters_.cases_tuned.get();
  if (!(waiting > 0 ? busy_ : done_).admits(tuned, now)) {
    return std::nullopt;
  }
  return fmt::format(
      "tuned {}, {} waiting; so far it cost {} and saved an estimated {}",
      cache::count_text(tuned, "case"), waiting > 0 ? std::to_string(waiting) : "none",
      log::duration_ns(counters_.spent_ns.get()), log::duration_ns(counters_.calls().saved_ns));
}

}  // namespace simmer::tuner
