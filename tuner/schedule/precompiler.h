#pragma once

#include <atomic>
#include <limits>
#include <mutex>
#include <vector>

#include "references/core/registry.h"
#include "tuner/schedule/queue.h"
#include "tuner/schedule/worker.h"

namespace simmer::tuner {

/// Compiles the kernels of the cases that are next in line, so that their trials need not wait for
/// the compiler. It has threads of its own and never uses the device. Thread-safe.
class Precompiler {
 public:
  /// On a machine with few cores it does nothing, since the job's data loaders need them more.
  Precompiler(const Registry& registry, Clock clock, bool is_enabled = has_spare_cores())
      : registry_(registry), clock_(clock), is_enabled_(is_enabled) {}

  /// Replaces those that it was told of before, unless there are none.
  void expect(std::vector<Queue::Item> upcoming);
  /// Keeps it from starting for a while. For a new shape the job's own libraries may compile, as
  /// cuDNN does, and beside these threads that takes twice as long.
  void note_new_case(double now) { last_new_case_us_ = now; }
  /// Forgets the cases that it has not begun.
  void cancel();
  bool is_asleep() const { return worker_.is_asleep(); }
  /// As Worker::stop().
  bool stop(double timeout_us) { return worker_.stop(timeout_us); }

 private:
  static bool has_spare_cores();

  std::vector<Queue::Item> take_some();
  Worker::Next step();

  const Registry& registry_;
  const Clock clock_;
  const bool is_enabled_;
  std::atomic<double> last_new_case_us_ = -std::numeric_limits<double>::infinity();
  std::mutex mutex_;
  std::vector<Queue::Item> upcoming_;
  Worker worker_{[this] { return step(); }, clock_};  // last, so that it stops first
};

}  // namespace simmer::tuner
