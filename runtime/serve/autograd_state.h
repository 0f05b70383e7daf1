#pragma once

#include <ATen/SavedTensorHooks.h>
#include <c10/core/AutogradState.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

namespace simmer::runtime {

// What autograd's thread-local state tells about the call that is being made.

/// Non-reentrant checkpoints run, and are recomputed, under saved-tensor hooks.
inline std::size_t hooks_depth() {
  return at::SavedTensorDefaultHooks::get_tls_state().stack.size();
}

/// Python's custom functions, and so reentrant checkpoints and compiled graphs, switch forward-mode
/// AD off for their forward pass.
inline bool is_in_custom_function() {
  const c10::AutogradState& state = c10::AutogradState::get_tls_state();
  return !state.get_fw_grad_mode() && !state.get_inference_mode();
}

/// Whether the call may be part of a checkpointed region's first run.
inline bool may_be_checkpointed() { return hooks_depth() > 0 || is_in_custom_function(); }

/// For a call inside a backward pass: whether it may be repeating a forward pass.
inline bool is_recomputing() {
  return c10::AutogradState::get_tls_state().get_grad_mode() || may_be_checkpointed();
}

/// Autograd numbers the nodes that each thread makes. This holds what was true of one thread at
/// each number, so that a backward pass can ask about the running node. Thread-safe.
template <typename Value>
class NodeHistory {
 public:
  /// `most_changes` must reach much further back than any graph lives.
  explicit NodeHistory(const Value& initial, std::size_t most_changes = 4096)
      : most_changes_(most_changes), changes_{{0, initial}} {}

  /// For the nodes from `first` on.
  void note(std::uint64_t first, const Value& value) {
    const std::scoped_lock lock(mutex_);
    if (changes_.back().value == value) {
      return;
    }
    while (!changes_.empty() && changes_.back().first >= first) {
      changes_.pop_back();
    }
    changes_.push_back({first, value});
    if (changes_.size() > most_changes_) {
      changes_.pop_front();
    }
  }

  Value at(std::uint64_t node) const {
    const std::scoped_lock lock(mutex_);
    if (changes_.back().first <= node) {
      return changes_.back().value;
    }
    const auto after = std::ranges::upper_bound(changes_, node, {}, &Change::first);
    return (after == changes_.begin() ? after : std::prev(after))->value;
  }

 private:
  struct Change {
    std::uint64_t first;
    Value value;
  };

  const std::size_t most_changes_;
  mutable std::mutex mutex_;
  std::deque<Change> changes_;
};

/// One T for each of autograd's thread ids. It outlives its thread, as that thread's graphs may.
/// Thread-safe.
template <typename T>
class ThreadDirectory {
 public:
  static ThreadDirectory& instance() {
    static auto* const directory = new ThreadDirectory;  // hooks may run during exit
    return *directory;
  }

  /// The thread holds a reference for as long as it lives.
  void add(std::uint64_t thread, const std::shared_ptr<T>& entry) {
    const std::scoped_lock lock(mutex_);
    if (entries_.size() >= kMostThreads) {
      const auto ended = std::ranges::find_if(
          entries_, [](const auto& each) { return each.second.use_count() == 1; });
      if (ended != entries_.end()) {
        entries_.erase(ended);
      }
    }
    entries_[thread] = entry;
  }

  std::shared_ptr<T> find(std::uint64_t thread) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(thread);
    return found == entries_.end() ? nullptr : found->second;
  }

 private:
  static constexpr std::size_t kMostThreads = 1024;

  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<T>> entries_;
};

}  // namespace simmer::runtime
