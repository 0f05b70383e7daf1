#pragma once

#include "tuner/device/processor.h"

namespace simmer::tuner {

/// All that the cost model knows of a processor, so that timings from one speak for another.
struct Card {
  int capability = 0;  // 0 for a CPU
  int multiprocessors = 0;
  double launch_us = 0;
  double bytes_per_us = 0;
  double flops_per_us = 0;
  double tensor_flops_per_us = 0;

  /// Reads the rates off its roofline.
  static Card of(const Processor& processor);

  double traffic_us(const Work& work) const { return work.bytes / bytes_per_us; }
  double arithmetic_us(const Work& work) const {
    return work.flops / (work.tensor_cores ? tensor_flops_per_us : flops_per_us);
  }
  double floor_us(const Work& work) const;
};

}  // namespace simmer::tuner
