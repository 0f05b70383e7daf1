#pragma once

#include <atomic>
#include <deque>
#include <limits>
#include <mutex>
#include <optional>
#include <vector>

#include "references/core/registry.h"
#include "tuner/schedule/queue.h"
#include "tuner/schedule/worker.h"

namespace simmer::tuner {

/// Compiles the kernels of the tasks that are next in line, so that they need not wait for the
/// compiler. It has threads of its own and never uses the device. Thread-safe.
class Precompiler {
 public:
  Precompiler(const Registry& registry, Clock clock, int threads = spare_cores());

  /// Replaces those that it was told of before, unless there are none.
  void expect(std::vector<Task> upcoming);
  /// Whether the task would have to wait for kernels that this can compile meanwhile.
  bool is_awaited_by(const Task& task) const;
  /// Keeps it from starting for a while. For a new shape the job's own libraries may compile, as
  /// cuDNN does, and beside these threads that takes twice as long.
  void note_new_case(double now) {
    last_new_case_us_ = now;
    calm_steps_ = 0;
  }
  /// A whole step without a new case ends that while.
  void note_optimizer() { ++calm_steps_; }
  /// Forgets the tasks that it has not begun.
  void cancel();
  bool is_asleep() const;
  /// As Worker::stop().
  bool stop(double timeout_us);

 private:
  /// None on a small machine, since the job's data loaders need them more.
  static int spare_cores();

  bool may_start() const;
  bool has_kernels(const CaseState& state) const;
  std::optional<Task> take();
  Worker::Next step();

  const Registry& registry_;
  const Clock clock_;
  std::atomic<double> last_new_case_us_ = -std::numeric_limits<double>::infinity();
  std::atomic<std::int64_t> calm_steps_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::mutex mutex_;
  std::vector<Task> upcoming_;
  std::deque<Worker> workers_;  // last, so that they stop first
};

}  // namespace simmer::tuner
