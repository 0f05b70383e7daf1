#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "model/boosted_trees.h"
#include "model/query.h"
#include "model/ridge.h"

namespace simmer::model {

/// What is expected before anything has been timed here: for each implementation, a line for the
/// value, trees for what the line misses, and trees for how far off that tends to be. Immutable.
class Prior {
 public:
  /// Each element holds the observations of one case. An implementation with few gets no prior.
  static Prior fit(std::span<const std::vector<Observation>> cases);
  /// The inverse of text(). Throws std::invalid_argument.
  static Prior parse(std::string_view text);
  /// The one that ships with the library.
  static std::shared_ptr<const Prior> hopper();

  /// Empty for an implementation that is unknown, or was fitted on another number of features.
  std::optional<Estimate> predict(const Query& subject) const;
  std::string text() const;

 private:
  struct Fit {
    std::size_t feature_count = 0;
    Ridge line;
    BoostedTrees rest;
    BoostedTrees deviation;
  };
  using Halves = std::array<std::vector<Sample>, 2>;

  static Fit cross_fit(const Halves& halves);

  std::map<std::uint64_t, Fit> fits_;
};

}  // namespace simmer::model
