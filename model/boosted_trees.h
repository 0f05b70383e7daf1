#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/sample.h"

namespace simmer::model {

/// A sum of small regression trees, each fitted to what those before it left unexplained. Beyond
/// the data it stays flat, where a line would run away.
class BoostedTrees {
 public:
  /// Least squares. The same samples give the same trees.
  static BoostedTrees fit(std::span<const Sample> samples, std::size_t trees);
  /// The inverse of text(). Throws std::invalid_argument, also for a split on a feature beyond
  /// `feature_count`.
  static BoostedTrees parse(std::string_view text, std::size_t feature_count);

  double predict(std::span<const float> features) const;
  /// Element i is the sum of the squared errors of the first i + 1 trees.
  std::vector<double> errors_by_size(std::span<const Sample> samples) const;
  /// One line for each tree.
  std::string text() const;

 private:
  static constexpr int kDepth = 4;
  static constexpr int kLeaves = 1 << kDepth;

  /// Complete, so that a walk takes no branch. Node i has the children 2i and 2i + 1.
  struct Tree {
    std::array<std::uint8_t, kLeaves> feature{};
    std::array<float, kLeaves> threshold{};
    std::array<float, kLeaves> leaf{};

    unsigned child(unsigned node, std::span<const float> features) const {
      return (2 * node) + (features[feature[node]] > threshold[node] ? 1 : 0);
    }
    float predict(std::span<const float> features) const;
  };
  class Grower;

  std::vector<Tree> trees_;
};

}  // namespace simmer::model
