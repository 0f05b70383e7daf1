#include "tuner/trial/trial_context.h"

#include <limits>
#include <utility>

#include "tuner/device/fork_gate.h"

namespace simmer::tuner {

void TrialContext::check() const {
  ForkGate::give_way();
  if (stopping_) {
    throw Interrupted("the job is exiting");
  }
  if (job_ != nullptr && job_->pauses > 0) {
    throw Interrupted("the job is being profiled");
  }
  if (processor_.is_memory_wanted()) {
    throw Interrupted("the job needs the memory");
  }
}

void TrialContext::finish() {
  if (!event_) {
    event_ = processor_.make_event();
  }
  event_->place();
  {
    const auto waiting = unmetered();
    const double since = elapsed_us();
    check();
    while (!event_->is_reached()) {
      check();
      clock_.sleep_us(20);
    }
    charge(elapsed_us() - since);
  }
  pace();
}

void TrialContext::charge(double us) {
  // A shorter wait is mostly for the job's own kernels.
  constexpr double kLongWaitUs = 2 * kMillisecond;
  charged_us_ += us;
  if (job_ != nullptr && us > kLongWaitUs) {
    job_->pacer.spend(us);
  }
}

void TrialContext::pace() {
  // Only the loading of torch's kernels takes the host this long, and the driver then lets no other
  // thread launch.
  constexpr double kLongStretchUs = 10 * kMillisecond;
  if (job_ == nullptr) {
    return;
  }
  const double metered_us = elapsed_us() - free_us_;
  if (const double us = metered_us - std::exchange(paced_us_, metered_us); us > kLongStretchUs) {
    job_->pacer.spend(us);
  }
  await([&] { return job_->pacer.may_go_on() && !job_->is_being_timed(); },
        std::numeric_limits<double>::infinity());
}

bool TrialContext::await(c10::function_ref<bool()> is_done, double timeout_us) {
  const auto waiting = unmetered();
  return clock_.poll(500, timeout_us, [&] {
    if (is_done()) {
      return true;
    }
    check();
    return false;
  });
}

void TrialContext::await(const Event& event) {
  await([&] { return event.is_reached(); }, std::numeric_limits<double>::infinity());
}

}  // namespace simmer::tuner
