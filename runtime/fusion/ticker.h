#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace simmer::fusion {

/// A thread that calls a function every millisecond, and sleeps once that has returned false for a
/// while. Thread-safe.
class Ticker {
 public:
  explicit Ticker(std::function<bool()> tick) : tick_(std::move(tick)) {}
  ~Ticker() { stop(); }
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;

  /// The next tick is then at most a millisecond away. Throws if the thread cannot be started.
  void wake();
  void stop();

 private:
  void run();

  const std::function<bool()> tick_;
  std::atomic<bool> is_awake_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_stopped_ = false;
  std::thread thread_;
};

}  // namespace simmer::fusion
