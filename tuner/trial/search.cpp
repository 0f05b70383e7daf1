#include "tuner/trial/search.h"

#include <algorithm>

#include "tuner/device/clock.h"

namespace simmer::tuner {
namespace {

/// No other configuration makes up for a default that is this much slower than the best.
constexpr double kHopelessFactor = 1.8;
constexpr double kAlternativesUs = 20 * kMillisecond;
constexpr double kSmallestCap = 3;
constexpr double kLargestCap = 10;

}  // namespace

std::vector<TrialEntry*> promising_alternatives(std::span<TrialEntry> contenders,
                                                const Classified& subject,
                                                const Predictor& predictor) {
  const Timing& stock = contenders.front().timing;
  double best_us = stock.cost_us();
  for (const TrialEntry& contender : contenders) {
    if (contender.verdict != cache::Verdict::kRejected && !contender.timing.empty()) {
      best_us = std::min(best_us, contender.timing.cost_us());
    }
  }
  std::vector<TrialEntry*> open;
  std::vector<Candidate> untimed;
  double default_us = 0;
  for (TrialEntry& contender : contenders) {
    if (contender.is_default) {
      default_us = contender.timing.cost_us();
      continue;
    }
    // One that does not transfer works in another way, about which its default says little.
    const auto& [implementation, configuration] = contender.candidate;
    if (contender.verdict != cache::Verdict::kRejected &&
        (default_us < best_us * kHopelessFactor || !implementation->transfers(configuration))) {
      open.push_back(&contender);
      untimed.push_back(contender.candidate);
    }
  }
  const double most = std::clamp(kAlternativesUs / best_us, kSmallestCap, kLargestCap);
  std::vector<TrialEntry*> chosen;
  for (const std::size_t index :
       predictor.worth_timing(subject, untimed, {stock.device_us(), stock.host_us()}, best_us)) {
    if (static_cast<double>(chosen.size() + 1) <= most) {
      chosen.push_back(open[index]);
    }
  }
  return chosen;
}

}  // namespace simmer::tuner
