#include "tuner/trial/trial_context.h"

#include <limits>

#include "tuner/device/fork_gate.h"

namespace simmer::tuner {

void TrialContext::check() const {
  ForkGate::give_way();
  if (stopping_) {
    throw Interrupted("the job is exiting");
  }
  if (pauses_ != nullptr && *pauses_ > 0) {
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
  const auto waiting = unmetered();
  const double since = elapsed_us();
  check();
  while (!event_->is_reached()) {
    check();
    clock_.sleep_us(20);
  }
  charge(elapsed_us() - since);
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
