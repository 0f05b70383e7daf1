#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "runtime/serve/autograd_state.h"
#include "tuner/choice/choice.h"
#include "tuner/device/clock.h"

namespace simmer::runtime {

/// Tells a thread which epoch's choices its call must use.
///
/// A recomputed forward pass has to repeat its first run bit for bit, or activation checkpointing
/// fails. Autograd numbers the nodes that each thread creates. A thread takes up new choices only
/// between checkpointed regions, and notes the number at which it did. A call inside a backward
/// pass then uses the epoch in which the running node was made, however many forward passes have
/// run since. Nothing needs to know when a graph dies, and a new choice never waits for one.
class EpochTracker {
 public:
  /// For the calling thread, which alone may use it.
  static std::shared_ptr<EpochTracker> create(tuner::Clock clock);

  tuner::Epoch epoch();

  /// The choice, if it can be told without asking autograd: the case has only ever had one
  /// candidate, and this thread has no new epoch to take up.
  const tuner::ChoiceHistory::Entry* choose_quickly(const tuner::ChoiceHistory& choices) {
    if (choices.varies() || current_ != tuner::ChoiceHistory::latest_epoch()) {
      return nullptr;
    }
    backward_has_run_.store(false, std::memory_order_relaxed);
    return &choices.at(current_);
  }

 private:
  tuner::Epoch in_forward();
  bool may_be_recomputed();
  tuner::Epoch in_backward(std::uint64_t thread, std::uint64_t sequence_number);
  void change_to(tuner::Epoch epoch, bool with_last_node = false);

  std::uint64_t thread_ = 0;
  tuner::Epoch current_ = tuner::ChoiceHistory::latest_epoch();
  std::uint64_t next_node_at_last_call_ = 0;
  /// At this thread's last call, if that was in a backward pass.
  std::optional<std::uint64_t> next_node_in_backward_;
  std::optional<double> held_since_us_;
  std::atomic<bool> backward_has_run_ = true;

  NodeHistory<tuner::Epoch> epochs_{current_};
  tuner::Clock clock_;

  /// The tracker of the last node that this thread ran.
  std::shared_ptr<EpochTracker> origin_;
  std::uint64_t origin_thread_ = 0;
};

}  // namespace simmer::runtime
