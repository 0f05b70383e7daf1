#pragma once

#include <atomic>
#include <cstdint>

#include "tuner/gain/stock_switch.h"

namespace simmer::fusion {

/// Says which of the job's ops to learn chains from. Following an op that is not held only costs
/// the host, so once there has been no news for a while, a sample will do. Thread-safe, and
/// approximate under a race.
class Sampler {
 public:
  static constexpr std::int64_t kOpsAfterNews = 1 << 15;
  static constexpr std::int64_t kPeriod = 1 << 16;
  static constexpr std::int64_t kOpsOfEachPeriod = 1 << 12;

  /// Counts an op. A new choice is news, since it may be a chain's. A sample of the gain is not, or
  /// it would time the learning.
  void note_op() {
    const tuner::Epoch epoch = tuner::StockSwitch::changes();
    const bool is_news = epoch != epoch_.load(std::memory_order_relaxed);
    epoch_.store(epoch, std::memory_order_relaxed);
    ops_.store(is_news ? 0 : ops_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  void note_news() { ops_.store(0, std::memory_order_relaxed); }

  bool is_learning() const {
    const std::int64_t ops = ops_.load(std::memory_order_relaxed);
    return ops < kOpsAfterNews || ops % kPeriod < kOpsOfEachPeriod;
  }

 private:
  std::atomic<tuner::Epoch> epoch_ = 0;
  std::atomic<std::int64_t> ops_ = 0;
};

}  // namespace simmer::fusion
