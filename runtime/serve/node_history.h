#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <ranges>

namespace simmer::runtime {

/// Autograd numbers the nodes that each thread makes. This holds what was true of one thread at
/// each number, so that a backward pass can ask about the running node. Thread-safe.
template <typename Value>
class NodeHistory {
 public:
  explicit NodeHistory(Value initial) : changes_{{0, initial}} {}

  /// For the nodes from `first` on.
  void note(std::uint64_t first, Value value) {
    const std::scoped_lock lock(mutex_);
    while (!changes_.empty() && changes_.back().first >= first) {
      changes_.pop_back();
    }
    changes_.push_back({first, value});
    if (changes_.size() > kMostChanges) {
      changes_.pop_front();
    }
  }

  Value at(std::uint64_t node) const {
    const std::scoped_lock lock(mutex_);
    for (const Change& change : changes_ | std::views::reverse) {
      if (change.first <= node) {
        return change.value;
      }
    }
    return changes_.front().value;
  }

 private:
  /// Reaches much further back than any graph lives.
  static constexpr std::size_t kMostChanges = 4096;

  struct Change {
    std::uint64_t first;
    Value value;
  };

  mutable std::mutex mutex_;
  std::deque<Change> changes_;
};

/// One T for each of autograd's thread ids. It outlives its thread, as that thread's graphs may.
/// Thread-safe.
template <typename T>
class ThreadDirectory {
 public:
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
