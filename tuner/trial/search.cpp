#include "tuner/trial/search.h"

#include <algorithm>
#include <functional>

#include "references/core/op.h"
#include "tuner/device/clock.h"

namespace simmer::tuner {
namespace {

/// No other configuration makes up for a default that is this much slower than the best.
constexpr double kHopelessFactor = 1.8;
constexpr double kAlternativesUs = 20 * kMillisecond;
constexpr double kSmallestCap = 3;
constexpr double kLargestCap = 10;

/// An extent shrinks by multiples of this, so that its last tile stays as ragged as it was.
constexpr std::int64_t kTile = 256;

void shrink(TensorSpec& spec, int dim, std::int64_t from, std::int64_t to) {
  if (dim == Axis::kAbsent || !spec.defined() || spec.sizes[dim] != from) {
    return;
  }
  spec.sizes[dim] = to;
  const std::int64_t step = spec.strides[dim];
  if (step == 0) {
    return;
  }
  for (std::int64_t& stride : spec.strides) {
    stride -= stride / (step * from) * step * (from - to);
  }
}

Case shrunk_along(Case c, const Axis& axis) {
  const std::int64_t to = (axis.extent / 4 / kTile * kTile) + (axis.extent % kTile);
  for (std::size_t i = 0; i < c.inputs.size(); ++i) {
    shrink(c.inputs[i], axis.input_dims[i], axis.extent, to);
  }
  const std::size_t first = axis.result_dims.size() - c.destinations.size();
  for (std::size_t i = 0; i < c.destinations.size(); ++i) {
    shrink(c.destinations[i].spec, axis.result_dims[first + i], axis.extent, to);
  }
  return c;
}

}  // namespace

std::vector<TrialEntry*> promising_alternatives(std::span<TrialEntry> entries,
                                                const Classified& subject,
                                                const Predictor& predictor) {
  double best_us = entries.front().timing.cost_us();
  for (const TrialEntry& entry : entries) {
    if (entry.verdict != cache::Verdict::kRejected && !entry.timing.empty()) {
      best_us = std::min(best_us, entry.timing.cost_us());
    }
  }
  std::vector<TrialEntry*> open;
  std::vector<Predictor::Alternative> untimed;
  Pace usual;
  for (TrialEntry& entry : entries) {
    if (entry.is_default) {
      // A default that failed says nothing against the others.
      usual = entry.timing.empty() ? Pace{best_us, 0}
                                   : Pace{entry.timing.device_us(), entry.timing.host_us()};
      continue;
    }
    // One that does not transfer works in another way, about which its default says little.
    const auto& [implementation, configuration] = entry.candidate;
    if (entry.verdict != cache::Verdict::kRejected && entry.timing.empty() &&
        (usual.cost_us() < best_us * kHopelessFactor ||
         !implementation->transfers(configuration))) {
      open.push_back(&entry);
      untimed.push_back({entry.candidate, usual});
    }
  }
  const double most = std::clamp(kAlternativesUs / best_us, kSmallestCap, kLargestCap);
  std::vector<TrialEntry*> chosen;
  for (const std::size_t index : predictor.worth_timing(subject, untimed, best_us)) {
    if (static_cast<double>(chosen.size() + 1) <= most) {
      chosen.push_back(open[index]);
    }
  }
  return chosen;
}

std::optional<Case> smaller_case(const Case& c) {
  std::vector<Axis> axes = c.op->axes(c);
  std::ranges::sort(axes, std::greater{}, &Axis::extent);
  for (const Axis& axis : axes) {
    if (axis.extent < 4 * kTile) {
      break;
    }
    Case smaller = shrunk_along(c, axis);
    const auto overlaps = [](const Destination& out) { return out.spec.may_overlap_itself(); };
    if (std::ranges::none_of(smaller.destinations, overlaps) && c.op->accepts(smaller) &&
        c.op->class_of(smaller) == c.op->class_of(c)) {
      return smaller;
    }
  }
  return std::nullopt;
}

}  // namespace simmer::tuner
