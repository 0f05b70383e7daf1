#include "tuner/stats/counters.h"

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

}  // namespace simmer::tuner
