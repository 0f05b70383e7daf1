#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "tuner/choice/chooser.h"
#include "tuner/history/device_state.h"
#include "tuner/schedule/queue.h"
#include "tuner/stats/choice_logger.h"

namespace simmer::tuner {

/// Changes what serves a case, and queues the work that the change leaves for the worker. The
/// thread that admits a case publishes its first choice, and the worker all later ones.
class Publisher {
 public:
  Publisher(const Settings& settings, const Chooser& chooser, Devices& devices, Queue& queue,
            Counters& counters, ChoiceLogger& logger, Clock clock)
      : settings_(settings),
        chooser_(chooser),
        devices_(devices),
        queue_(queue),
        counters_(counters),
        logger_(logger),
        clock_(clock) {}

  /// Publishes the chooser's decision. Throws only Unrepeatable for the chooser's trouble.
  void decide(const std::shared_ptr<CaseState>& state, Wait wait);
  void publish(CaseState& state, Choice choice);
  /// Returns to stock each untuned case that a prediction serves whose class has lost trust.
  void withdraw_untrusted();
  /// Before a call of a prediction that was left out of the queue. Queues it if it has come back,
  /// and returns it to stock if its class has lost trust meanwhile.
  void watch_unqueued(CaseState& state, std::int64_t ticks);
  /// Rejects the candidate in every epoch of the case.
  void withdraw(const CaseState& state, const Candidate& candidate) const {
    state.choices.withdraw(candidate, clock_.coarse_now_us());
  }
  /// Puts `ns` in the place of what the case was taken to save on stock's set-up.
  void count_spared_setup(CaseState& state, std::int64_t ns) {
    counters_.spared_setup_ns.add(ns - state.spared_setup_ns.exchange(ns));
  }

 private:
  void withdraw_if_untrusted(CaseState& state);

  const Settings& settings_;
  const Chooser& chooser_;
  Devices& devices_;
  Queue& queue_;
  Counters& counters_;
  ChoiceLogger& logger_;
  const Clock clock_;
  std::atomic<std::int64_t> rejections_ = 0;
};

}  // namespace simmer::tuner
