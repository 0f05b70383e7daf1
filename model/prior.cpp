#include "model/prior.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <sstream>
#include <stdexcept>

namespace simmer::model {
namespace {

constexpr std::size_t kFewestSamples = 4;
constexpr std::array kPenalties{0.3, 3.0, 30.0, 1e6};
constexpr std::size_t kMostTrees = 120;
constexpr std::size_t kDeviationTrees = 24;
constexpr std::size_t kSamplesPerTree = 20;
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

std::vector<Sample> missed_by(const Ridge& line, std::vector<Sample> samples) {
  for (Sample& sample : samples) {
    sample.value -= line.predict(sample.features);
  }
  return samples;
}

/// The squared error of lines with this penalty, each on the half that it has not seen.
double error_of_lines(std::span<const std::vector<Sample>, 2> halves, double penalty) {
  double error = 0;
  for (const std::size_t half : {0, 1}) {
    for (const Sample& miss : missed_by(Ridge::fit(halves[1 - half], penalty), halves[half])) {
      error += miss.value * miss.value;
    }
  }
  return error;
}

}  // namespace

// Each half is judged by a fit that has seen only the other: on its own data, errors look small.
Prior::Fit Prior::cross_fit(const Halves& halves) {
  const double penalty =
      std::ranges::min(kPenalties, {}, [&](double one) { return error_of_lines(halves, one); });
  std::vector<double> errors(kMostTrees);
  std::vector<Sample> all;
  std::vector<Sample> misses;
  for (const std::size_t half : {0, 1}) {
    const Ridge line = Ridge::fit(halves[1 - half], penalty);
    const auto rest = BoostedTrees::fit(missed_by(line, halves[1 - half]), kMostTrees);
    const std::vector<Sample> unseen = missed_by(line, halves[half]);
    std::ranges::transform(errors, rest.errors_by_size(unseen), errors.begin(), std::plus{});
    for (const Sample& sample : unseen) {
      const double error = std::abs(sample.value - rest.predict(sample.features));
      misses.push_back({sample.features, error * kDeviationPerAbsoluteError});
    }
    all.insert(all.end(), halves[half].begin(), halves[half].end());
  }
  const double enough = std::ranges::min(errors) * kErrorTolerance;
  const auto last = std::ranges::find_if(errors, [&](double error) { return error <= enough; });
  const Ridge line = Ridge::fit(all, penalty);
  return {all.front().features.size(), line,
          BoostedTrees::fit(missed_by(line, all), last - errors.begin() + 1),
          BoostedTrees::fit(misses, std::min(kDeviationTrees, 1 + (all.size() / kSamplesPerTree)))};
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

std::optional<Estimate> Prior::predict(const Query& subject) const {
  const auto found = fits_.find(subject.groups.front());
  if (found == fits_.end() || found->second.feature_count != subject.features.size()) {
    return std::nullopt;
  }
  const Fit& fit = found->second;
  return Estimate{fit.line.predict(subject.features) + fit.rest.predict(subject.features),
                  std::max(fit.deviation.predict(subject.features), kLeastDeviation)};
}

std::string Prior::text() const {
  std::string text;
  for (const auto& [group, fit] : fits_) {
    text += std::to_string(group) + " " + std::to_string(fit.feature_count) + "\n\n" +
            fit.line.text() + "\n" + fit.rest.text() + "\n" + fit.deviation.text() + "\n";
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
    fit.line = Ridge::parse(take_paragraph(text), fit.feature_count);
    fit.rest = BoostedTrees::parse(take_paragraph(text), fit.feature_count);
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
