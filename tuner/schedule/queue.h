#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "tuner/choice/case_state.h"

namespace simmer::tuner {

/// In order of urgency.
enum class TaskKind : std::uint8_t {
  kDecide,    // choose again, now that the cache is loaded or a compiler may run
  kValidate,  // a prediction that is already serving
  kTune,
  kReview,  // check a winner in the running job
  /// Validate the model's favourite, which then serves until the trial. It has no queue: the
  /// scheduler gives it to cases that wait to be tuned.
  kPreview
};

/// How soon a task may repay its cost.
enum class Return : std::uint8_t {
  kQuick,
  kSlow,
  kRefinement  // slow, and the case has left stock already
};

struct Task {
  TaskKind kind;
  std::shared_ptr<CaseState> state;
  /// The case has not come back so far, so the task is for the sake of its class.
  bool is_one_off = false;
  /// A caller waits for it, so the job makes no calls meanwhile and the budget does not apply.
  bool is_requested = false;
  Return expected_return = Return::kQuick;
};

/// The cases waiting for the worker, a bounded number for each kind of task. Thread-safe.
class Queue {
 public:
  using Item = std::shared_ptr<CaseState>;
  static constexpr std::size_t kCapacity = 1024;
  /// For the whole process.
  static constexpr std::size_t kMostUntuned = 4096;

  /// `wake` tells the worker of an addition.
  explicit Queue(std::function<void()> wake) : wake_(std::move(wake)) {}

  /// When it is full, the case that was called longest ago has to go.
  void add(TaskKind kind, Item item);
  void remove(TaskKind kind, const Item& item);
  bool is_empty() const;
  std::size_t size(TaskKind kind) const;
  std::vector<Item> items(TaskKind kind) const;

  /// Untuned cases on their way into the cache, where `simmer warm` finds them.
  void add_untuned(Item item);
  std::vector<Item> take_untuned();

  /// When a case was last called that may yet be queued, but is too young to tell.
  std::atomic<double> last_young_call_us = 0;

 private:
  const std::function<void()> wake_;
  mutable std::mutex mutex_;
  std::array<std::vector<Item>, 4> items_;
  std::vector<Item> untuned_;
  std::size_t untuned_so_far_ = 0;
};

/// Work that a waiting caller has handed to the worker. Thread-safe.
class RequestQueue {
 public:
  /// The future of one that is never run holds a std::future_error.
  std::future<void> add(std::function<void()> work);
  /// False if there was none.
  bool run_next();
  void close();

 private:
  std::mutex mutex_;
  std::deque<std::packaged_task<void()>> waiting_;
  bool is_closed_ = false;
};

inline bool is_ready(const std::future<void>& request) {
  return request.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace simmer::tuner
