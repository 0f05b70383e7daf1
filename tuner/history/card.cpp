#include "tuner/history/card.h"

#include <algorithm>
#include <cmath>

namespace simmer::tuner {

Card Card::of(const Processor& processor) {
  const cache::Gpu gpu = processor.identity();
  const double launch_us = processor.floor_us({});
  constexpr double kMuch = 1e15;
  const auto rate = [&](const Work& work) {
    return std::round(kMuch / std::max(processor.floor_us(work) - launch_us, 1.0));
  };
  return {
      gpu.capability,         gpu.processors,         launch_us,
      rate({.bytes = kMuch}), rate({.flops = kMuch}), rate({.flops = kMuch, .tensor_cores = true})};
}

double Card::floor_us(const Work& work) const {
  return launch_us + std::max(arithmetic_us(work), traffic_us(work));
}

}  // namespace simmer::tuner
