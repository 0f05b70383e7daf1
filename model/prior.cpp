#include "model/prior.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <stdexcept>

namespace simmer::model {
namespace {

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

/// Removes the number from the text.
template <typename T>
void take_number(std::string_view& text, T& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || !std::isfinite(number)) {
    throw std::invalid_argument("the prior lacks a number");
  }
  text.remove_prefix(std::min(text.find_first_not_of(" \n", end - text.data()), text.size()));
}

Ridge parse_ridge(std::string_view text, std::size_t feature_count) {
  Ridge ridge;
  take_number(text, ridge.offset);
  while (!text.empty()) {
    auto& [least, most, slope] = ridge.terms.emplace_back();
    for (float* number : {&least, &most, &slope}) {
      take_number(text, *number);
    }
  }
  if (ridge.terms.size() != feature_count) {
    throw std::invalid_argument("a ridge regression has another number of features");
  }
  return ridge;
}

BoostedTrees parse_trees(std::string_view text, std::size_t feature_count) {
  BoostedTrees parsed;
  while (!text.empty()) {
    Tree& tree = parsed.trees.emplace_back();
    for (int node = 1; node < Tree::kLeaves; ++node) {
      take_number(text, tree.feature[node]);
      take_number(text, tree.threshold[node]);
    }
    for (float& leaf : tree.leaf) {
      take_number(text, leaf);
    }
    if (std::ranges::max(tree.feature) >= feature_count) {
      throw std::invalid_argument("a tree splits on a feature that does not exist");
    }
  }
  return parsed;
}

}  // namespace

double Ridge::predict(std::span<const float> features) const {
  float sum = offset;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const auto& [least, most, slope] = terms[i];
    sum += slope * std::min(std::max(features[i], least), most);
  }
  return sum;
}

float Tree::predict(std::span<const float> features) const {
  unsigned node = 1;
#pragma GCC unroll 8
  for (int depth = 0; depth < kDepth; ++depth) {
    node = child(node, features);
  }
  return leaf[node - kLeaves];
}

double BoostedTrees::predict(std::span<const float> features) const {
  float sum = 0;
  for (const Tree& tree : trees) {
    sum += tree.predict(features);
  }
  return sum;
}

std::optional<Estimate> Prior::predict(const Query& query) const {
  const auto found = fits.find(query.groups.front());
  if (found == fits.end() || found->second.ridge.terms.size() != query.features.size()) {
    return std::nullopt;
  }
  const Fit& fit = found->second;
  return Estimate{fit.ridge.predict(query.features) + fit.rest.predict(query.features),
                  std::max(fit.deviation.predict(query.features), kLeastDeviation)};
}

Prior Prior::parse(std::string_view text) {
  Prior prior;
  while (!text.empty()) {
    std::string_view heading = take_paragraph(text);
    std::uint64_t group = 0;
    std::size_t feature_count = 0;
    take_number(heading, group);
    take_number(heading, feature_count);
    Fit& fit = prior.fits[group];
    fit.ridge = parse_ridge(take_paragraph(text), feature_count);
    fit.rest = parse_trees(take_paragraph(text), feature_count);
    fit.deviation = parse_trees(take_paragraph(text), feature_count);
  }
  return prior;
}

std::shared_ptr<const Prior> Prior::shipped() {
  // Never destroyed, because a hook may run during exit.
  static const auto* const prior = new auto(std::make_shared<const Prior>(parse(
#include "model/prior.txt.inc"
      )));
  return *prior;
}

}  // namespace simmer::model
