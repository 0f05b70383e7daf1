#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "tuner/choice/case_state.h"

namespace simmer::tuner {

/// Untuned cases on their way into the cache, where `simmer warm` finds them. Thread-safe.
class UntunedCases {
 public:
  /// For the whole process.
  static constexpr std::size_t kMost = 4096;

  /// Whether the worker has to be told.
  bool add(std::shared_ptr<CaseState> state) {
    const std::scoped_lock lock(mutex_);
    if (added_ == kMost) {
      return false;
    }
    ++added_;
    waiting_.push_back(std::move(state));
    return waiting_.size() == 1;
  }

  std::vector<std::shared_ptr<CaseState>> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(waiting_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<CaseState>> waiting_;
  std::size_t added_ = 0;
};

}  // namespace simmer::tuner
