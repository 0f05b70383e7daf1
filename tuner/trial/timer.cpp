#include "tuner/trial/timer.h"

#include <algorithm>

#include "tuner/device/clock.h"

namespace simmer::tuner {
namespace {

/// Extra laps are free up to about what a slot costs anyway.
constexpr double kUsualSlotUs = 3 * kMillisecond;
constexpr int kMostLapsFactor = 3;
constexpr int kAttempts = 3;
constexpr double kHostGuessUs = 30;
constexpr double kMarkerHostUs = 5;
constexpr double kLongestLeadInUs = 5 * kMillisecond;

}  // namespace

double Timer::device_guess_us(const TrialEntry& contender) const {
  return contender.timing.empty() ? guess_us_ : contender.timing.device_us();
}

void Timer::run(std::span<TrialEntry* const> contenders, int fewest_laps) {
  double lap_us = 0;
  for (const TrialEntry* contender : contenders) {
    lap_us += std::max(device_guess_us(*contender), kHostGuessUs);
  }
  const int laps = std::clamp(static_cast<int>(kUsualSlotUs / std::max(lap_us, 1.0)), fewest_laps,
                              fewest_laps * kMostLapsFactor);
  // A fixed order biases readings by about 3%.
  std::vector<TrialEntry*> order;
  for (int lap = 0; lap < laps; ++lap) {
    const auto first = order.insert(order.end(), contenders.begin(), contenders.end());
    std::shuffle(first, order.end(), random_);
  }
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (order.empty() || time_in_slot(order)) {
      return;
    }
  }
  throw Interrupted("no slot stayed quiet");
}

bool Timer::time_in_slot(const std::vector<TrialEntry*>& order) {
  const Processor& processor = context_.processor();
  while (markers_.size() <= order.size()) {
    markers_.push_back(processor.make_marker());
  }
  // The device must never wait for the host, or the wait would be read as its own time.
  double host_us = 0;
  double ahead_us = 0;
  double lead_in_us = 0;
  for (const TrialEntry* contender : order) {
    const Timing& timing = contender->timing;
    host_us += timing.empty() ? contender->first_host_us : timing.host_us();
    ahead_us -= kMarkerHostUs + (timing.empty() ? kHostGuessUs : 1.5 * timing.host_us());
    lead_in_us = std::max(lead_in_us, -ahead_us);
    ahead_us += device_guess_us(*contender) / 2;
  }
  processor.stall(0);  // loads its kernel outside the slot
  context_.finish();

  const Call call = operands_.call();
  TorchMemory memory(case_.device);
  std::vector<double> host_readings(order.size());
  const bool quiet = slot_.use(context_, host_us, [&] {
    processor.stall(std::min(lead_in_us + kHostGuessUs, kLongestLeadInUs));
    markers_.front()->place();
    for (std::size_t i = 0; i < order.size(); ++i) {
      context_.check();
      const double before = stopwatch_us();
      case_.op->exercise(call,
                         [&](const Call& inner) { return order[i]->plan->run(inner, memory); });
      host_readings[i] = stopwatch_us() - before;
      markers_[i + 1]->place();
    }
  });
  for (std::size_t i = 0; quiet && i < order.size(); ++i) {
    order[i]->timing.add(markers_[i + 1]->us_since(*markers_[i]), host_readings[i]);
  }
  return quiet;
}

}  // namespace simmer::tuner
