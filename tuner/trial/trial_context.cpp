#include "tuner/trial/trial_context.h"

#include <limits>
#include <thread>

#include "tuner/device/clock.h"
#include "tuner/device/fork_gate.h"

namespace simmer::tuner {

TrialContext::Unmetered::Unmetered(TrialContext& context)
    : context_(context), free_us_before_(context.free_us_), since_us_(stopwatch_us()) {}

TrialContext::Unmetered::~Unmetered() {
  context_.free_us_ = free_us_before_ + stopwatch_us() - since_us_;
}

TrialContext::TrialContext(Processor& processor, const std::atomic<bool>& stopping,
                           const std::atomic<int>* pauses)
    : processor_(processor), stopping_(stopping), pauses_(pauses), started_us_(stopwatch_us()) {}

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
  if (!marker_) {
    marker_ = processor_.make_marker();
  }
  marker_->place();
  const Unmetered unmetered(*this);
  const double since = stopwatch_us();
  check();
  while (!marker_->is_reached()) {
    check();
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  charge(stopwatch_us() - since);
}

bool TrialContext::await(c10::function_ref<bool()> is_done, double timeout_us) {
  const Unmetered unmetered(*this);
  const double deadline = now_us() + timeout_us;
  for (bool is_late = false; !is_done(); is_late = now_us() > deadline) {
    if (is_late) {
      return false;
    }
    check();
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
  return true;
}

void TrialContext::await(const Event& marker) {
  await([&] { return marker.is_reached(); }, std::numeric_limits<double>::infinity());
}

double TrialContext::cost_us() const {
  return charged_us_ + (processor_.host_share() * (stopwatch_us() - started_us_ - free_us_));
}

}  // namespace simmer::tuner
