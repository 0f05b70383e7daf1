#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <vector>

#include "cache/control/orders.h"
#include "cache/locations.h"
#include "tuner/device/clock.h"
#include "tuner/stats/choice_logger.h"

namespace simmer::tuner {

/// Follows the orders of `simmer off` and `simmer ban`. Thread-safe, except for poll().
class OrderWatcher {
 public:
  OrderWatcher(const cache::Locations& locations, cache::FileSystem& files, ChoiceLogger& logger,
               Clock clock);

  /// Orders begin with an epoch, as choices do, so that a pass is recomputed as it first ran.
  bool allows(const Op& op, const Candidate& candidate, Epoch epoch);
  bool is_off() const;

  /// True once in each period, for the caller that is to wake the worker.
  bool claim_poll();
  /// On the worker: reads the orders if that is due. Trouble with the files costs a warning.
  void poll();

 private:
  struct Version {
    cache::Orders orders;
    Epoch since = 0;
    const Version* older = nullptr;
  };

  void obey(cache::Orders orders);

  const Clock clock_;
  std::atomic<const Version*> newest_ = nullptr;
  std::atomic<bool> has_been_asked_ = false;
  std::atomic<double> wake_due_us_ = 0;

  const std::filesystem::path cache_;
  cache::FileSystem& files_;
  ChoiceLogger& logger_;
  std::vector<std::unique_ptr<const Version>> versions_;
  bool could_read_ = false;
  double read_due_us_ = 0;
};

}  // namespace simmer::tuner
