#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "model/query.h"

namespace simmer::model {

/// A ridge regression. It needs far fewer samples than trees do, and like them it stays flat beyond
/// the data.
struct Ridge {
  struct Term {
    float least;
    float most;
    float slope;
  };

  float offset = 0;
  std::vector<Term> terms;  // one for each feature

  double predict(std::span<const float> features) const;
};

/// A regression tree. It is complete, so that a walk takes no branch: node i has the children 2i
/// and 2i + 1.
struct Tree {
  static constexpr int kDepth = 4;
  static constexpr int kLeaves = 1 << kDepth;

  std::array<std::uint8_t, kLeaves> feature{};
  std::array<float, kLeaves> threshold{};
  std::array<float, kLeaves> leaf{};

  unsigned child(unsigned node, std::span<const float> features) const {
    return (2 * node) + (features[feature[node]] > threshold[node] ? 1 : 0);
  }
  float predict(std::span<const float> features) const;
};

/// A sum of trees, each fitted to what those before it left unexplained.
struct BoostedTrees {
  std::vector<Tree> trees;

  double predict(std::span<const float> features) const;
};

/// What is expected before anything has been timed here. `simmer_costs fit` makes it.
struct Prior {
  /// Of one implementation.
  struct Fit {
    Ridge ridge;
    BoostedTrees rest;       // what the ridge misses
    BoostedTrees deviation;  // how far off the two tend to be
  };

  std::map<std::uint64_t, Fit> fits;  // by a query's first group

  /// Each fit is four paragraphs of numbers: its group and feature count, then its three parts.
  /// Throws std::invalid_argument.
  static Prior parse(std::string_view text);
  /// The one that ships with the library.
  static std::shared_ptr<const Prior> shipped();

  /// Empty for an implementation that is unknown, or was fitted on another number of features.
  std::optional<Estimate> predict(const Query& query) const;
};

}  // namespace simmer::model
