#include "runtime/serve/epoch_tracker.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/function.h>

#include "runtime/serve/autograd_state.h"

namespace simmer::runtime {
namespace {

constexpr double kLongestForwardUs = 2 * tuner::kSecond;

/// Whether the call may be inside a custom function, as reentrant checkpoints and compiled graphs
/// are.
bool is_without_graph() {
  return !c10::GradMode::is_enabled() && !c10::InferenceMode::is_enabled();
}

}  // namespace

std::shared_ptr<EpochTracker> EpochTracker::create(tuner::Clock clock) {
  auto tracker = std::make_shared<EpochTracker>();
  tracker->clock_ = clock;
  tracker->thread_ = at::RecordFunction::currentThreadId();
  ThreadDirectory<EpochTracker>::instance().add(tracker->thread_, tracker);
  return tracker;
}

tuner::Epoch EpochTracker::epoch() {
  const auto node = torch::autograd::get_current_node();
  return node ? in_backward(node->thread_id(), node->sequence_nr()) : in_forward();
}

tuner::Epoch EpochTracker::in_forward() {
  // A model that is checkpointed throughout is never seen outside a region. But its first call
  // after a backward pass is the first of its region, which is as good.
  const bool is_first = backward_has_run_.load(std::memory_order_relaxed);
  if (is_first) {
    backward_has_run_.store(false, std::memory_order_relaxed);
  }
  const tuner::Epoch latest = tuner::ChoiceHistory::latest_epoch();
  if (latest != current_ && (is_first || !may_be_recomputed())) {
    // An op's node is made before its hook runs. Left in the epoch of this thread's own backward
    // pass, it would hand that epoch on from step to step.
    change_to(latest, next_node_in_backward_ && at::sequence_number::peek() > *next_node_in_backward_);
  }
  next_node_in_backward_.reset();
  next_node_at_last_call_ = at::sequence_number::peek();
  return current_;
}

bool EpochTracker::may_be_recomputed() {
  if (hooks_depth() > 0) {
    return true;
  }
  if (!is_without_graph() || at::sequence_number::peek() == 0) {
    return false;
  }
  if (is_in_custom_function()) {
    return true;
  }
  // Custom functions of C++ look just like evaluation, except that a backward pass soon follows.
  const double now = clock_.coarse_now_us();
  held_since_us_ = held_since_us_.value_or(now);
  return now - *held_since_us_ < kLongestForwardUs;
}

tuner::Epoch EpochTracker::in_backward(std::uint64_t thread, std::uint64_t sequence_number) {
  if (thread != thread_ && thread != origin_thread_) {
    origin_ = ThreadDirectory<EpochTracker>::instance().find(thread);
    origin_thread_ = origin_ ? thread : 0;
  }
  EpochTracker* const origin = thread == thread_ ? this : origin_.get();
  tuner::Epoch epoch = tuner::ChoiceHistory::latest_epoch();
  if (origin != nullptr) {
    origin->backward_has_run_.store(true, std::memory_order_relaxed);
    epoch = origin->epochs_.at(sequence_number);
  }
  if (epoch != current_) {
    change_to(epoch);  // a recomputation makes nodes of its own, which may be checkpoints in turn
  }
  next_node_in_backward_ = at::sequence_number::peek();
  return epoch;
}

void EpochTracker::change_to(tuner::Epoch epoch, bool with_last_node) {
  // A custom function's node is made before its forward runs.
  const std::uint64_t next = at::sequence_number::peek();
  const bool may_be_in_function = next > next_node_at_last_call_ && is_without_graph();
  const std::uint64_t first = next - (with_last_node || may_be_in_function ? 1 : 0);
  current_ = epoch;
  held_since_us_.reset();
  epochs_.note(first, epoch);
}

}  // namespace simmer::runtime
