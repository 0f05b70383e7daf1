#pragma once

#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <utility>

namespace simmer::tuner {

/// Work that a waiting caller has handed to the worker. Thread-safe.
class RequestQueue {
 public:
  using Errand = std::packaged_task<void()>;

  /// The future of one that is never run holds a std::future_error.
  std::future<void> add(std::function<void()> work) {
    Errand errand(std::move(work));
    std::future<void> done = errand.get_future();
    const std::scoped_lock lock(mutex_);
    if (!is_closed_) {
      waiting_.push_back(std::move(errand));
    }
    return done;
  }

  std::optional<Errand> take() {
    const std::scoped_lock lock(mutex_);
    if (waiting_.empty()) {
      return std::nullopt;
    }
    Errand errand = std::move(waiting_.front());
    waiting_.pop_front();
    return errand;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    waiting_.clear();
  }

 private:
  std::mutex mutex_;
  std::deque<Errand> waiting_;
  bool is_closed_ = false;
};

}  // namespace simmer::tuner
