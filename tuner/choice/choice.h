#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "tuner/choice/candidate.h"
#include "tuner/stats/counters.h"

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

/// Where stock took over from a plan that threw, among one thread's forward calls.
struct Handover {
  std::uint64_t thread = 0;
  /// Autograd's sequence numbers of the checkpointed region in which that happened.
  std::uint64_t first_node = 0;
  std::uint64_t end_node = 0;
  /// The calls of that region which the plan had served by then.
  std::int64_t calls_before = 0;
};

/// The choices of one case, newest first. Reading takes no lock; one thread at a time publishes.
class ChoiceHistory {
 public:
  struct Entry {
    Choice choice;
    Epoch since = 0;
    std::unique_ptr<const Entry> older;
    /// It was rejected or it threw, and now serves only to repeat a pass that has used it.
    mutable std::atomic<bool> withdrawn = false;
    mutable std::atomic<double> rejected_us = 0;  // when; 0 if it was not
    mutable std::vector<Handover> handovers;      // runtime::Checkpoints guards them
    mutable std::atomic<bool> has_served = false;
    mutable std::atomic<bool> validated = false;  // starts as the choice's, and may become true
  };

  static Epoch latest_epoch() { return latest_epoch_.load(std::memory_order_acquire); }
  /// No thread can name the new epoch before `define` has returned.
  static void start_epoch(c10::function_ref<void(Epoch)> define);

  /// The first choice holds in every epoch up to the second; each later one starts a new epoch.
  void publish(Choice choice);

  /// Rejects the candidate in every epoch.
  void withdraw(const Candidate& candidate, double now) const;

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
