#include "tuner/gain/step_sample.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tuner/device/clock.h"

namespace simmer::tuner {

void StepSample::fit_to(double step_us) {
  // Short steps are noisy, and cheap to lose.
  constexpr double kBlockUs = 200 * kMillisecond;
  constexpr double kMostTimedSteps = 16;
  timed_steps_ =
      static_cast<int>(std::clamp<double>(kBlockUs / step_us, kFewestTimedSteps, kMostTimedSteps));
}

void StepSample::mark() {
  auto start = processor_.make_event();
  start->place();
  steps_.push_back({std::move(start)});
}

bool StepSample::are_steps_alike() const {
  constexpr double kMostDifference = 0.01;
  const int length = steps_per_block();
  for (int i = 0; i < step(); ++i) {
    const int first_of_side = (i / length % 2 * length) + 1;
    if (i % length > 0 && std::abs(steps_[i].flops - steps_[first_of_side].flops) >
                              kMostDifference * steps_[i].flops) {
      return false;
    }
  }
  return true;
}

std::optional<Gain> StepSample::gain() const {
  if (!is_whole() || !std::ranges::all_of(steps_, &Event::is_reached, &Step::start)) {
    return std::nullopt;
  }
  std::array<Timing, kBlocks> blocks;
  for (int i = 0; i < step(); ++i) {
    if (i % steps_per_block() > 0) {
      blocks.at(i / steps_per_block()).add(steps_[i + 1].start->us_since(*steps_[i].start), 0);
    }
  }
  return Gain::of(blocks);
}

}  // namespace simmer::tuner
