#include "tuner/trial/timer.h"

#include <algorithm>

namespace simmer::tuner {
namespace {

/// Extra laps are free up to about what a slot costs anyway.
constexpr double kUsualSlotUs = 3 * kMillisecond;
constexpr int kMostLapsFactor = 3;
constexpr int kAttempts = 3;
constexpr double kHostGuessUs = 30;
constexpr double kEventHostUs = 5;
/// Where the job has to wait for it.
constexpr double kLongestLeadInUs = 5 * kMillisecond;

}  // namespace

double Timer::device_guess_us(const TrialEntry& entry) const {
  return entry.timing.empty() ? guess_us_ : entry.timing.device_us();
}

void Timer::run(std::span<TrialEntry* const> entries, int fewest_laps) {
  double lap_us = 0;
  for (const TrialEntry* entry : entries) {
    lap_us += std::max(device_guess_us(*entry), kHostGuessUs);
  }
  run_laps(entries, std::clamp(static_cast<int>(kUsualSlotUs / std::max(lap_us, 1.0)), fewest_laps,
                               fewest_laps * kMostLapsFactor));
}

void Timer::run_laps(std::span<TrialEntry* const> entries, int laps) {
  // A fixed order biases readings by about 3%.
  std::vector<TrialEntry*> order;
  for (int lap = 0; lap < laps; ++lap) {
    const auto first = order.insert(order.end(), entries.begin(), entries.end());
    std::shuffle(first, order.end(), random_);
  }
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (order.empty() || time(order)) {
      return;
    }
  }
  throw Interrupted("no slot stayed quiet");
}

bool Timer::time(const std::vector<TrialEntry*>& order) {
  const Processor& processor = context_.processor();
  while (events_.size() <= order.size()) {
    events_.push_back(processor.make_event());
  }
  // The device must never wait for the host, or the wait would be read as its own time.
  double host_us = 0;
  double ahead_us = 0;
  double lead_in_us = 0;
  for (const TrialEntry* entry : order) {
    const Timing& timing = entry->timing;
    host_us += timing.empty() ? entry->first_host_us : timing.usual_host_us();
    ahead_us -= kEventHostUs + (timing.empty() ? kHostGuessUs : 1.5 * timing.usual_host_us());
    lead_in_us = std::max(lead_in_us, -ahead_us);
    ahead_us += device_guess_us(*entry) / 2;
  }
  processor.stall(0);  // loads its kernel outside the slot
  context_.finish();

  const Call call = operands_.call();
  TorchMemory memory(case_.device);
  std::vector<double> host_readings(order.size());
  lead_in_us += kHostGuessUs;
  const auto launch = [&] {
    processor.stall(slot_ != nullptr ? std::min(lead_in_us, kLongestLeadInUs) : lead_in_us);
    events_.front()->place();
    for (std::size_t i = 0; i < order.size(); ++i) {
      context_.check();
      const double before = context_.clock().stopwatch_us();
      case_.op->exercise(call,
                         [&](const Call& inner) { return order[i]->plan->run(inner, memory); });
      host_readings[i] = context_.clock().stopwatch_us() - before;
      events_[i + 1]->place();
    }
  };
  if (slot_ == nullptr) {
    launch();
    context_.finish();
  } else if (!slot_->use(context_, host_us, launch)) {
    return false;
  }
  for (std::size_t i = 0; i < order.size(); ++i) {
    order[i]->timing.add(events_[i + 1]->us_since(*events_[i]), host_readings[i]);
  }
  return true;
}

}  // namespace simmer::tuner
