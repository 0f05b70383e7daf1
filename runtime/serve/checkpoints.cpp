#include "runtime/serve/checkpoints.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <mutex>

#include "runtime/serve/autograd_state.h"

namespace simmer::runtime {
namespace {

using tuner::Handover;

constexpr std::uint64_t kNoEnd = std::numeric_limits<std::uint64_t>::max();
/// A custom function that no backward pass follows would keep a rejected choice for ever.
constexpr double kLongestCustomForwardUs = 10 * tuner::kSecond;

constinit std::mutex handovers_mutex;
std::atomic<std::uint64_t> recomputations = 0;

bool wants_gradient(const Call& call) {
  return c10::GradMode::is_enabled() && std::ranges::any_of(call.inputs, [](const at::Tensor* x) {
           return x->defined() && x->requires_grad();
         });
}

bool is_below_autograd() {
  return c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

/// The first node that belongs to the call, which for some has been made already.
std::uint64_t node_of(const Call& call) {
  const bool is_made = is_in_custom_function() || (is_below_autograd() && wants_gradient(call));
  const std::uint64_t next = at::sequence_number::peek();
  return is_made && next > 0 ? next - 1 : next;
}

const void* innermost_hooks() {
  const auto& stack = at::SavedTensorDefaultHooks::get_tls_state().stack;
  return stack.empty() ? nullptr : stack.top().first.ptr(&stack.top().first.pyinterpreter());
}

}  // namespace

bool Checkpoints::is_repeating() {
  return torch::autograd::get_current_node() != nullptr && hooks_depth() > 0 &&
         c10::GradMode::is_enabled();
}

bool Checkpoints::allows_handover(const Call& call) {
  return !is_repeating() || !wants_gradient(call) || is_below_autograd();
}

Checkpoints::Use& Checkpoints::use_of(const Entry& entry, const Call& call) {
  const auto node = torch::autograd::get_current_node();
  const Region region{innermost_hooks(), node ? node->sequence_nr() : kNoEnd,
                      node ? torch::autograd::get_current_graph_task_id() : recomputations.load()};
  // Outside such regions, each call stands alone.
  if (region != region_ || region.hooks == nullptr) {
    recomputations += node && region.hooks != nullptr ? 1 : 0;
    region_ = region;
    uses_.clear();
  }
  return uses_.try_emplace(&entry, Use{node_of(call)}).first->second;
}

void Checkpoints::note_call(const Entry& entry, const Call& call) {
  if (hooks_depth() > 0) {
    ++use_of(entry, call).calls;
  } else {
    region_ = {};
  }
}

void Checkpoints::note_failure(const Entry& entry, const Call& call) {
  entry.withdrawn = true;
  if (torch::autograd::get_current_node() == nullptr) {
    use_of(entry, call).calls -= hooks_depth() > 0 ? 1 : 0;
    hand_over(entry, call);
  }
}

void Checkpoints::hand_over(const Entry& entry, const Call& call) {
  Use& use = use_of(entry, call);
  const std::uint64_t thread = at::RecordFunction::currentThreadId();
  const std::scoped_lock lock(handovers_mutex);
  const auto found = std::ranges::find(entry.handovers, thread, &Handover::thread);
  if (found == entry.handovers.end()) {
    entry.handovers.push_back({thread, use.first_node, kNoEnd, use.calls});
    use.holds_handover = true;
  } else if (!use.holds_handover && found->end_node == kNoEnd) {
    found->end_node = use.first_node;
  }
}

bool Checkpoints::needs(const Entry& entry, const Call& call) {
  const auto node = torch::autograd::get_current_node();
  if (node && !is_recomputing()) {
    return false;
  }
  const std::uint64_t thread = node ? node->thread_id() : at::RecordFunction::currentThreadId();
  std::unique_lock lock(handovers_mutex);
  const auto found = std::ranges::find(entry.handovers, thread, &Handover::thread);
  const auto handover = found == entry.handovers.end() ? std::nullopt : std::optional(*found);
  lock.unlock();

  if (node) {
    return !handover || node->sequence_nr() < handover->first_node ||
           (node->sequence_nr() < handover->end_node &&
            use_of(entry, call).calls < handover->calls_before);
  }
  if (const double rejected_us = entry.rejected_us; rejected_us > 0 && !handover) {
    return hooks_depth() > 0 || (is_in_custom_function() &&
                                 clock_.coarse_now_us() - rejected_us < kLongestCustomForwardUs);
  }
  hand_over(entry, call);
  return false;
}

}  // namespace simmer::runtime
