#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cache/control/choice_log.h"
#include "cache/control/orders.h"
#include "cache/locations.h"
#include "tuner/choice/choice.h"
#include "tuner/device/clock.h"

namespace simmer::tuner {

/// What an operator has of a running job: a log of its choices, and the orders of `simmer off` and
/// `simmer ban`. Thread-safe. Only attend() touches files, and never throws for them.
class Oversight {
 public:
  static constexpr double kPollUs = 3 * kSecond;

  explicit Oversight(const cache::Locations& locations);

  /// Logs the newest choice, unless it changes nothing.
  void note_choice(const Case& c, const ChoiceHistory& choices);
  /// Logs that stock has taken over from an implementation that failed.
  void note_failure(const Case& c);

  /// Orders begin with an epoch, as choices do, so that a pass is recomputed as it first ran.
  bool allows(const Op& op, const Candidate& candidate, Epoch epoch);
  bool is_off() const;

  /// True once for each time that attend() becomes due.
  bool wants_attention();
  /// On the worker: reads the orders if that is due, and writes the log.
  void attend();

 private:
  struct Standing {
    cache::Orders orders;
    Epoch since = 0;
    const Standing* older = nullptr;
  };

  void note(cache::Change change);
  void read_orders();
  void obey(cache::Orders orders);

  std::filesystem::path cache_;
  std::shared_ptr<cache::FileSystem> files_;
  std::optional<cache::ChoiceLog> log_;  // a frozen job writes nothing

  std::atomic<const Standing*> newest_ = nullptr;
  std::vector<std::unique_ptr<const Standing>> standings_;
  ChoiceHistory epochs_;  // only starts them
  std::atomic<bool> has_been_asked_ = false;
  bool could_read_ = false;
  double read_due_us_ = 0;
  std::atomic<double> attention_due_us_ = 0;

  std::mutex mutex_;
  std::vector<cache::Change> unwritten_;
};

}  // namespace simmer::tuner
