#include "runtime/timeline.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "tuner/clock.h"

namespace simmer::runtime {
namespace {

/// Both reach much further back than any graph lives.
constexpr std::size_t kMostChanges = 4096;
constexpr std::size_t kMostThreads = 1024;

constexpr double kLongestForwardUs = 2 * tuner::kSecond;

/// By autograd's thread id. A timeline outlives its thread, as that thread's graphs may.
class Directory {
 public:
  static Directory& instance() {
    static auto* const directory = new Directory;
    return *directory;
  }

  void add(std::uint64_t thread, const std::shared_ptr<Timeline>& timeline) {
    const std::scoped_lock lock(mutex_);
    if (timelines_.size() >= kMostThreads) {
      const auto ended = std::ranges::find_if(
          timelines_, [](const auto& entry) { return entry.second.use_count() == 1; });
      if (ended != timelines_.end()) {
        timelines_.erase(ended);
      }
    }
    timelines_[thread] = timeline;
  }

  std::shared_ptr<Timeline> find(std::uint64_t thread) {
    const std::scoped_lock lock(mutex_);
    const auto found = timelines_.find(thread);
    return found == timelines_.end() ? nullptr : found->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<Timeline>> timelines_;
};

/// Whether the call may be inside a custom function, as reentrant checkpoints and compiled graphs
/// are.
bool is_without_graph() {
  return !c10::GradMode::is_enabled() && !c10::InferenceMode::is_enabled();
}

}  // namespace

std::shared_ptr<Timeline> Timeline::create() {
  auto timeline = std::make_shared<Timeline>();
  timeline->thread_ = at::RecordFunction::currentThreadId();
  timeline->current_ = tuner::ChoiceHistory::latest_epoch();
  timeline->changes_.push_back({0, timeline->current_});
  Directory::instance().add(timeline->thread_, timeline);
  return timeline;
}

tuner::Epoch Timeline::epoch() {
  const auto node = torch::autograd::get_current_node();
  return node ? in_backward(node->thread_id(), node->sequence_nr()) : in_forward();
}

tuner::Epoch Timeline::in_forward() {
  // A model that is checkpointed throughout is never seen outside a region. But its first call
  // after a backward pass is the first of its region, which is as good.
  const bool is_first = backward_has_run_.load(std::memory_order_relaxed);
  if (is_first) {
    backward_has_run_.store(false, std::memory_order_relaxed);
  }
  const tuner::Epoch latest = tuner::ChoiceHistory::latest_epoch();
  if (latest != current_ && (is_first || !may_be_recomputed())) {
    change_to(latest);
  }
  next_node_at_last_call_ = at::sequence_number::peek();
  return current_;
}

bool Timeline::may_be_recomputed() {
  // Non-reentrant checkpoints run under saved-tensor hooks.
  if (!at::SavedTensorDefaultHooks::get_tls_state().stack.empty()) {
    return true;
  }
  if (!is_without_graph() || at::sequence_number::peek() == 0) {
    return false;
  }
  // Python's custom functions switch forward-mode AD off. Those of C++ look just like evaluation,
  // except that a backward pass soon follows.
  if (!c10::AutogradState::get_tls_state().get_fw_grad_mode()) {
    return true;
  }
  const double now = tuner::coarse_now_us();
  held_since_us_ = held_since_us_.value_or(now);
  return now - *held_since_us_ < kLongestForwardUs;
}

tuner::Epoch Timeline::in_backward(std::uint64_t thread, std::uint64_t sequence_number) {
  if (thread != thread_ && thread != origin_thread_) {
    origin_ = Directory::instance().find(thread);
    origin_thread_ = origin_ ? thread : 0;
  }
  Timeline* const origin = thread == thread_ ? this : origin_.get();
  tuner::Epoch epoch = tuner::ChoiceHistory::latest_epoch();
  if (origin != nullptr) {
    origin->backward_has_run_.store(true, std::memory_order_relaxed);
    epoch = origin->at(sequence_number);
  }
  if (epoch != current_) {
    change_to(epoch);  // a recomputation makes nodes of its own, which may be checkpoints in turn
  }
  return epoch;
}

tuner::Epoch Timeline::at(std::uint64_t sequence_number) {
  const std::scoped_lock lock(mutex_);
  for (const Change& change : changes_ | std::views::reverse) {
    if (change.sequence_number <= sequence_number) {
      return change.epoch;
    }
  }
  return changes_.front().epoch;
}

void Timeline::change_to(tuner::Epoch epoch) {
  // A custom function's node is made before its forward runs.
  const std::uint64_t next = at::sequence_number::peek();
  const std::uint64_t first = next - (next > next_node_at_last_call_ && is_without_graph() ? 1 : 0);
  current_ = epoch;
  held_since_us_.reset();
  const std::scoped_lock lock(mutex_);
  while (!changes_.empty() && changes_.back().sequence_number >= first) {
    changes_.pop_back();
  }
  changes_.push_back({first, epoch});
  if (changes_.size() > kMostChanges) {
    changes_.pop_front();
  }
}

}  // namespace simmer::runtime
