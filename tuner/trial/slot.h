#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

#include "tuner/device/clock.h"
#include "tuner/device/processor.h"

namespace simmer::tuner {

class TrialContext;

/// Gives the tuner the processor to itself for a moment, in the order of the job's stream.
///
/// The job parks at its next hook while the tuner enqueues its launches behind the job's work; then
/// the job's stream waits for them. No thread waits for the GPU, and no stream for the host.
class Slot {
 public:
  Slot(Processor& processor, Clock clock) : processor_(processor), clock_(clock) {}

  Processor& processor() const { return processor_; }

  /// On the job's threads.
  bool is_wanted() const { return state_.load(std::memory_order_relaxed) == State::kWanted; }
  /// A caller with nothing else to do can be more patient than the slot asks.
  void grant(double extra_patience_us = 0);

  /// On the tuner's thread: runs `launch`, which is expected to take `host_us`, in a slot and waits
  /// for what it enqueued. False if the job lost patience and went on, which spoils any timing.
  /// Throws Interrupted if the job grants none.
  bool use(TrialContext& context, double host_us, Processor::Body launch);

  /// The work that the job usually has queued on the device, as its slots found it.
  double backlog_us() const { return backlog_us_.load(std::memory_order_relaxed); }

 private:
  enum class State : std::uint8_t { kClosed, kWanted, kParked, kEnqueued };

  /// Whether the job was still parked.
  bool unpark(State next);
  void note_backlog(double us);

  Processor& processor_;
  const Clock clock_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<State> state_ = State::kClosed;
  double patience_us_ = 0;
  std::atomic<double> backlog_us_ = 0;
  int backlog_readings_ = 0;
  std::unique_ptr<Event> start_;
  std::unique_ptr<Event> end_;
};

}  // namespace simmer::tuner
