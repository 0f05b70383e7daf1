#pragma once

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <thread>

namespace simmer::tuner {

/// Carries one request at a time from the worker to whichever of the job's threads calls next.
template <typename Request>
class Mailbox {
 public:
  bool has_request() const { return request_.load(std::memory_order_relaxed) != nullptr; }

  /// On the job's thread. False if there was no request, or another thread took it.
  template <typename Handle>
  bool answer(const Handle& handle) {
    Request* const request = request_.exchange(nullptr);
    if (request == nullptr) {
      return false;
    }
    const auto report = c10::make_scope_exit([&] { is_open_ = false; });
    handle(*request);
    return true;
  }

  void post(Request& request) {
    is_open_ = true;
    request_ = &request;
  }

  bool is_answered() const { return !is_open_; }

  /// After this, no other thread touches the request.
  void withdraw() {
    if (request_.exchange(nullptr) != nullptr) {
      is_open_ = false;
    }
    while (is_open_) {
      std::this_thread::yield();
    }
  }

 private:
  std::atomic<Request*> request_ = nullptr;
  std::atomic<bool> is_open_ = false;
};

}  // namespace simmer::tuner
