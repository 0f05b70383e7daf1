#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "tuner/candidate.h"
#include "tuner/counters.h"

namespace simmer::tuner {

/// Counts the changes of choice in this process. A call names the epoch that it belongs to, so that
/// a forward pass is recomputed with the choices that it first ran with.
using Epoch = std::uint64_t;

/// What serves a case from some epoch on.
struct Choice {
  Candidate candidate;
  std::shared_ptr<const Plan> plan;  // null for stock
  Evidence evidence = Evidence::kNone;
  bool validated = true;  // on this very case
  /// Of the device's time, per call. A cheaper launch gains nothing while the device is busy.
  std::int64_t saving_ns = 0;
  double stock_us = 0;  // as its trial measured it
  /// Of the time that the device would wait for stock's set-up, once.
  std::int64_t setup_saving_ns = 0;
};

/// The choices of one case, newest first. Reading takes no lock; one thread at a time publishes.
class ChoiceHistory {
 public:
  struct Entry {
    Choice choice;
    Epoch since = 0;
    std::unique_ptr<const Entry> older;
    mutable std::atomic<bool> withdrawn = false;
    mutable std::atomic<bool> validated = false;  // starts as the choice's, and may become true
  };

  static Epoch latest_epoch() { return latest_epoch_.load(std::memory_order_acquire); }

  /// The first choice holds in every epoch up to the second; each later one starts a new epoch.
  void publish(Choice choice);

  /// Stock serves in the candidate's place from now on, in every epoch.
  void withdraw(const Candidate& candidate) const;

  /// Whether it can matter to a result which epoch a call belongs to.
  bool varies() const { return varies_.load(std::memory_order_relaxed); }

  /// There must be a choice.
  const Entry& newest() const { return *newest_.load(std::memory_order_acquire); }
  const Entry& at(Epoch epoch) const {
    const Entry* entry = &newest();
    while (entry->since > epoch) {
      entry = entry->older.get();
    }
    return *entry;
  }

 private:
  static inline std::atomic<Epoch> latest_epoch_ = 0;

  std::atomic<const Entry*> newest_ = nullptr;
  std::atomic<bool> varies_ = false;
  std::unique_ptr<const Entry> owned_;
};

}  // namespace simmer::tuner
