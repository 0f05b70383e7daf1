#include "model/boosted_trees.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <stdexcept>

#include "model/number_text.h"

namespace simmer::model {
namespace {

constexpr std::size_t kBins = 32;
constexpr std::size_t kFewFeatures = 4;
constexpr double kLearningRate = 0.15;
constexpr double kFewestInALeaf = 8;
/// A split may use only a random share of the features, so that the trees differ.
constexpr double kShareOfFeatures = 0.4;

struct Tally {
  double sum = 0;
  double count = 0;

  void add(const Tally& other) {
    sum += other.sum;
    count += other.count;
  }
  /// The squared error that predicting the mean removes.
  double explained() const { return sum * sum / count; }
};

/// Where a feature may be split: between distinct values, at about equal ranks.
std::vector<float> thresholds_of(std::vector<float> values) {
  std::ranges::sort(values);
  std::vector<float> thresholds;
  for (std::size_t bin = 0; bin < kBins; ++bin) {
    const auto rank = values.begin() + static_cast<std::ptrdiff_t>(bin * values.size() / kBins);
    if (const auto next = std::upper_bound(rank, values.end(), *rank); next != values.end()) {
      thresholds.push_back(rounded((*rank + *next) / 2, 1e3));
    }
  }
  thresholds.erase(std::unique(thresholds.begin(), thresholds.end()), thresholds.end());
  return thresholds;
}

}  // namespace

class BoostedTrees::Grower {
 public:
  explicit Grower(std::span<const Sample> samples)
      : samples_(samples), width_(samples.front().features.size()), bins_(samples.size() * width_) {
    for (std::size_t feature = 0; feature < width_; ++feature) {
      std::vector<float> values(samples.size());
      std::ranges::transform(samples, values.begin(),
                             [&](const Sample& sample) { return sample.features[feature]; });
      const auto& thresholds = thresholds_.emplace_back(thresholds_of(values));
      for (std::size_t i = 0; i < samples.size(); ++i) {
        bins_[(i * width_) + feature] =
            std::ranges::lower_bound(thresholds, values[i]) - thresholds.begin();
      }
    }
    for (const Sample& sample : samples) {
      residuals_.push_back(sample.value);
    }
  }

  /// A tree that predicts the mean everywhere.
  Tree centre() {
    const double sum = std::accumulate(residuals_.begin(), residuals_.end(), 0.0);
    Tree tree;
    tree.leaf.fill(rounded(sum / static_cast<double>(residuals_.size()), 1e4));
    for (double& residual : residuals_) {
      residual -= tree.leaf.front();
    }
    return tree;
  }

  Tree grow() {
    Tree tree;
    std::vector<unsigned> nodes(samples_.size(), 1);
    for (unsigned first = 1; first < kLeaves; first *= 2) {
      std::vector<Histogram> histograms(first * width_);
      for (std::size_t i = 0; i < nodes.size(); ++i) {
        Histogram* const of_node = &histograms[(nodes[i] - first) * width_];
        for (std::size_t feature = 0; feature < width_; ++feature) {
          of_node[feature][bins_[(i * width_) + feature]].add({residuals_[i], 1});
        }
      }
      for (unsigned node = first; node < 2 * first; ++node) {
        split(tree, node, std::span(histograms).subspan((node - first) * width_, width_));
      }
      for (std::size_t i = 0; i < nodes.size(); ++i) {
        nodes[i] = tree.child(nodes[i], samples_[i].features);
      }
    }
    std::array<Tally, kLeaves> leaves{};
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      leaves[nodes[i] - kLeaves].add({residuals_[i], 1});
    }
    std::ranges::transform(leaves, tree.leaf.begin(), [&](const Tally& leaf) {
      return rounded(kLearningRate * leaf.sum / std::max(leaf.count, 1.0), 1e4);
    });
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      residuals_[i] -= tree.leaf[nodes[i] - kLeaves];
    }
    return tree;
  }

 private:
  using Histogram = std::array<Tally, kBins + 1>;

  void split(Tree& tree, unsigned node, std::span<const Histogram> histograms) {
    constexpr float kNever = 1e9;
    tree.threshold[node] = kNever;
    Tally all;
    for (const Tally& bin : histograms.front()) {
      all.add(bin);
    }
    double most_explained = 0;
    for (std::size_t feature = 0; feature < width_; ++feature) {
      if (width_ > kFewFeatures && random_() > kShareOfFeatures * std::mt19937::max()) {
        continue;
      }
      Tally left;
      for (std::size_t bin = 0; bin < thresholds_[feature].size(); ++bin) {
        left.add(histograms[feature][bin]);
        const Tally right{all.sum - left.sum, all.count - left.count};
        if (std::min(left.count, right.count) >= kFewestInALeaf &&
            left.explained() + right.explained() > most_explained) {
          most_explained = left.explained() + right.explained();
          tree.feature[node] = feature;
          tree.threshold[node] = thresholds_[feature][bin];
        }
      }
    }
  }

  std::span<const Sample> samples_;
  std::size_t width_;
  std::vector<std::uint8_t> bins_;
  std::vector<std::vector<float>> thresholds_;
  std::vector<double> residuals_;
  std::mt19937 random_{width_};
};

float BoostedTrees::Tree::predict(std::span<const float> features) const {
  unsigned node = 1;
#pragma GCC unroll 8
  for (int depth = 0; depth < kDepth; ++depth) {
    node = child(node, features);
  }
  return leaf[node - kLeaves];
}

BoostedTrees BoostedTrees::fit(std::span<const Sample> samples, std::size_t trees) {
  BoostedTrees fitted;
  if (samples.empty() || samples.front().features.empty()) {
    return fitted;
  }
  Grower grower(samples);
  while (fitted.trees_.size() < trees) {
    fitted.trees_.push_back(fitted.trees_.empty() ? grower.centre() : grower.grow());
  }
  return fitted;
}

double BoostedTrees::predict(std::span<const float> features) const {
  float sum = 0;
  for (const Tree& tree : trees_) {
    sum += tree.predict(features);
  }
  return sum;
}

std::vector<double> BoostedTrees::errors_by_size(std::span<const Sample> samples) const {
  std::vector<double> errors(trees_.size());
  for (const Sample& sample : samples) {
    double residual = sample.value;
    for (std::size_t i = 0; i < trees_.size(); ++i) {
      residual -= trees_[i].predict(sample.features);
      errors[i] += residual * residual;
    }
  }
  return errors;
}

std::string BoostedTrees::text() const {
  std::string text;
  for (const Tree& tree : trees_) {
    for (int node = 1; node < kLeaves; ++node) {
      write(text, tree.feature[node]);
      write(text, tree.threshold[node]);
    }
    for (const float leaf : tree.leaf) {
      write(text, leaf);
    }
    text.back() = '\n';
  }
  return text;
}

BoostedTrees BoostedTrees::parse(std::string_view text, std::size_t feature_count) {
  BoostedTrees parsed;
  while (!text.empty()) {
    Tree& tree = parsed.trees_.emplace_back();
    for (int node = 1; node < kLeaves; ++node) {
      read(text, tree.feature[node]);
      read(text, tree.threshold[node]);
    }
    for (float& leaf : tree.leaf) {
      read(text, leaf);
    }
    if (std::ranges::max(tree.feature) >= feature_count) {
      throw std::invalid_argument("a tree splits on a feature that does not exist");
    }
  }
  return parsed;
}

}  // namespace simmer::model
