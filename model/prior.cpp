#include "model/prior.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <sstream>
#include <stdexcept>

namespace simmer::model {
namespace {

using Sample = BoostedTrees::Sample;

constexpr std::size_t kFewestSamples = 30;
constexpr std::size_t kMostTrees = 120;
constexpr std::size_t kDeviationTrees = 24;
/// Every tree slows a prediction, so the fewest are kept whose error is this close to the least.
constexpr double kErrorTolerance = 1.01;
/// For a normal distribution, √(π/2).
constexpr double kDeviationPerAbsoluteError = 1.2533;
constexpr double kLeastDeviation = 0.01;

/// Removes and returns the lines before the next blank one.
std::string_view take_paragraph(std::string_view& text) {
  const std::size_t end = text.find("\n\n");
  if (end == std::string_view::npos) {
    throw std::invalid_argument("the prior is cut short");
  }
  const std::string_view paragraph = text.substr(0, end);
  text.remove_prefix(end + 2);
  return paragraph;
}

}  // namespace

// Each half is judged by trees that have seen only the other: on their own data, errors look small.
Prior::Fit Prior::cross_fit(const Halves& halves) {
  const std::array judges{BoostedTrees::fit(halves[1], kMostTrees),
                          BoostedTrees::fit(halves[0], kMostTrees)};
  std::vector<double> errors = judges[0].errors_by_size(halves[0]);
  std::ranges::transform(errors, judges[1].errors_by_size(halves[1]), errors.begin(), std::plus{});
  const double enough = std::ranges::min(errors) * kErrorTolerance;
  const auto last = std::ranges::find_if(errors, [&](double error) { return error <= enough; });

  std::vector<Sample> all;
  std::vector<Sample> misses;
  for (std::size_t half = 0; half < halves.size(); ++half) {
    for (const Sample& sample : halves[half]) {
      const double error = std::abs(sample.value - judges[half].predict(sample.features));
      all.push_back(sample);
      misses.push_back({sample.features, error * kDeviationPerAbsoluteError});
    }
  }
  return {all.front().features.size(), BoostedTrees::fit(all, last - errors.begin() + 1),
          BoostedTrees::fit(misses, kDeviationTrees)};
}

Prior Prior::fit(std::span<const std::vector<Observation>> cases) {
  // A case stays in one half, because its observations share its peculiarities.
  std::map<std::uint64_t, Halves> samples;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    for (const Observation& observation : cases[i]) {
      samples[observation.groups.front()][std::popcount(i) % 2].push_back(
          {observation.features, observation.value});
    }
  }
  Prior prior;
  for (const auto& [group, halves] : samples) {
    if (std::min(halves[0].size(), halves[1].size()) < kFewestSamples) {
      continue;
    }
    const std::size_t count = halves[0].front().features.size();
    const auto is_alike = [&](const Sample& sample) { return sample.features.size() == count; };
    if (count > 0 && std::ranges::all_of(halves[0], is_alike) &&
        std::ranges::all_of(halves[1], is_alike)) {
      prior.fits_[group] = cross_fit(halves);
    }
  }
  return prior;
}

std::optional<Estimate> Prior::predict(const Subject& subject) const {
  const auto found = fits_.find(subject.groups.front());
  if (found == fits_.end() || found->second.feature_count != subject.features.size()) {
    return std::nullopt;
  }
  const Fit& fit = found->second;
  return Estimate{fit.mean.predict(subject.features),
                  std::max(fit.deviation.predict(subject.features), kLeastDeviation)};
}

std::string Prior::text() const {
  std::string text;
  for (const auto& [group, fit] : fits_) {
    text += std::to_string(group) + " " + std::to_string(fit.feature_count) + "\n\n" +
            fit.mean.text() + "\n" + fit.deviation.text() + "\n";
  }
  return text;
}

Prior Prior::parse(std::string_view text) {
  Prior prior;
  while (!text.empty()) {
    std::istringstream heading{std::string(take_paragraph(text))};
    std::uint64_t group = 0;
    Fit fit;
    if (!(heading >> group >> fit.feature_count)) {
      throw std::invalid_argument("the prior lacks a heading");
    }
    fit.mean = BoostedTrees::parse(take_paragraph(text), fit.feature_count);
    fit.deviation = BoostedTrees::parse(take_paragraph(text), fit.feature_count);
    prior.fits_[group] = std::move(fit);
  }
  return prior;
}

std::shared_ptr<const Prior> Prior::hopper() {
  // Never destroyed, because a hook may run during exit.
  static const auto* const prior = new auto(std::make_shared<const Prior>(parse(
#include "model/hopper_prior.txt.inc"
      )));
  return *prior;
}

}  // namespace simmer::model
