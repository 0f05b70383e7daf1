#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "tuner/choice/choice.h"

namespace simmer::tuner {

/// Hands all calls to stock, and takes them back. Each turn starts an epoch, as a choice does, so
/// that a pass is recomputed as it first ran. Reading takes no lock; one thread at a time turns it.
class StockSwitch {
 public:
  /// Rises with each epoch that is more than a turn, of any switch.
  static Epoch changes() {
    return ChoiceHistory::latest_epoch() - all_turns_.load(std::memory_order_relaxed);
  }

  bool is_on() const { return is_on_.load(std::memory_order_relaxed); }

  bool was_on(Epoch epoch) const {
    const Turn* turn = newest_.load(std::memory_order_acquire);
    while (turn != nullptr && turn->since > epoch) {
      turn = turn->older;
    }
    return turn != nullptr && turn->is_on;
  }

  void turn(bool on) {
    ChoiceHistory::start_epoch(
        [&](Epoch epoch) { newest_ = turns_.emplace_back(new Turn{on, epoch, newest_}).get(); });
    ++all_turns_;
    is_on_ = on;
  }

 private:
  struct Turn {
    bool is_on;
    Epoch since;
    const Turn* older;
  };

  static inline std::atomic<Epoch> all_turns_ = 0;

  std::atomic<bool> is_on_ = false;
  std::atomic<const Turn*> newest_ = nullptr;
  std::vector<std::unique_ptr<const Turn>> turns_;
};

}  // namespace simmer::tuner
