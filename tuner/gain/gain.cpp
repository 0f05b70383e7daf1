#include "tuner/gain/gain.h"

#include <algorithm>
#include <cmath>

namespace simmer::tuner {

Gain Gain::of(std::span<const Timing> blocks) {
  Timing ours;
  Timing stocks;
  double our_best_block_us = blocks.front().cost_us();
  double stocks_worst_block_us = 0;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (i % 2 == 0) {
      ours.add(blocks[i]);
      our_best_block_us = std::min(our_best_block_us, blocks[i].cost_us());
    } else {
      stocks.add(blocks[i]);
      stocks_worst_block_us = std::max(stocks_worst_block_us, blocks[i].cost_us());
    }
  }
  Gain gain{.step_us = ours.cost_us(), .stock_step_us = stocks.cost_us()};
  // More than two, since so few steps tell their spread only roughly.
  constexpr double kStandardErrors = 2.6;
  gain.uncertainty = kStandardErrors * gain.speedup() *
                     std::hypot(ours.standard_error() / gain.step_us,
                                stocks.standard_error() / gain.stock_step_us);
  // A machine that was busy for a while slows neighbouring blocks, and not every other one.
  gain.is_loss = gain.speedup() + gain.uncertainty < 1 - Timing::kLeastGain &&
                 stocks_worst_block_us < our_best_block_us;
  return gain;
}

}  // namespace simmer::tuner
