#include "tools/costs/fit.h"

#include <fmt/format.h>

#include <Eigen/Cholesky>
#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <numeric>
#include <random>

namespace simmer::costs {
namespace {

using model::BoostedTrees;
using model::Prior;
using model::Ridge;
using model::Tree;

constexpr std::size_t kFewestRows = 2;
constexpr std::array kPenalties{0.3, 3.0, 30.0, 1e6};
constexpr std::size_t kMostTrees = 120;
constexpr std::size_t kDeviationTrees = 24;
constexpr std::size_t kRowsPerTree = 20;
/// Every tree slows a prediction, so the fewest are kept whose error is this close to the least.
constexpr double kErrorTolerance = 1.01;
/// For a normal distribution, √(π/2).
constexpr double kDeviationPerAbsoluteError = 1.2533;

/// A few rows seldom show all that can happen: with this many, the deviation is doubled.
constexpr double kRowsOfDoubt = 4;

constexpr std::size_t kBins = 32;
constexpr std::size_t kFewFeatures = 4;
constexpr double kLearningRate = 0.15;
constexpr double kFewestInALeaf = 8;
/// A split may use only a random share of the features, so that the trees differ.
constexpr double kShareOfFeatures = 0.4;

/// Of the training data.
struct Row {
  std::span<const float> features;  // as many in every row
  double value = 0;
};
using Halves = std::array<std::vector<Row>, 2>;

/// Numbers are rounded as they are fitted, so that their text is short and exact.
float rounded(double value, double per_unit) {
  return static_cast<float>(std::round(value * per_unit) / per_unit);
}

/// `penalty` is the weight, in rows, of the belief that every slope is zero.
Ridge fit_ridge(std::span<const Row> rows, double penalty) {
  const auto width = std::ssize(rows.front().features);
  Eigen::MatrixXd features(std::ssize(rows), width);
  Eigen::VectorXd values(std::ssize(rows));
  for (Eigen::Index i = 0; i < values.size(); ++i) {
    features.row(i) = Eigen::RowVectorXf::Map(rows[i].features.data(), width).cast<double>();
    values[i] = rows[i].value;
  }
  const Eigen::RowVectorXd centre = features.colwise().mean();
  const Eigen::MatrixXd centred = features.rowwise() - centre;
  Eigen::MatrixXd scatter = centred.transpose() * centred;
  scatter.diagonal().array() += penalty;
  const Eigen::VectorXd slopes = scatter.ldlt().solve(centred.transpose() * values);

  Ridge ridge;
  ridge.offset = rounded(values.mean() - centre.dot(slopes), 1e4);
  for (Eigen::Index i = 0; i < width; ++i) {
    ridge.terms.push_back({rounded(features.col(i).minCoeff(), 1e3),
                           rounded(features.col(i).maxCoeff(), 1e3), rounded(slopes[i], 1e4)});
  }
  return ridge;
}

struct ResidualSum {
  double sum = 0;
  double count = 0;

  void add(const ResidualSum& other) {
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

class TreeGrower {
 public:
  explicit TreeGrower(std::span<const Row> rows)
      : rows_(rows), width_(rows.front().features.size()), bins_(rows.size() * width_) {
    for (std::size_t feature = 0; feature < width_; ++feature) {
      std::vector<float> values(rows.size());
      std::ranges::transform(rows, values.begin(),
                             [&](const Row& row) { return row.features[feature]; });
      const auto& thresholds = thresholds_.emplace_back(thresholds_of(values));
      for (std::size_t i = 0; i < rows.size(); ++i) {
        bins_[(i * width_) + feature] =
            std::ranges::lower_bound(thresholds, values[i]) - thresholds.begin();
      }
    }
    for (const Row& row : rows) {
      residuals_.push_back(row.value);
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
    std::vector<unsigned> nodes(rows_.size(), 1);
    for (unsigned first = 1; first < Tree::kLeaves; first *= 2) {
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
        nodes[i] = tree.child(nodes[i], rows_[i].features);
      }
    }
    std::array<ResidualSum, Tree::kLeaves> leaves{};
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      leaves[nodes[i] - Tree::kLeaves].add({residuals_[i], 1});
    }
    std::ranges::transform(leaves, tree.leaf.begin(), [&](const ResidualSum& leaf) {
      return rounded(kLearningRate * leaf.sum / std::max(leaf.count, 1.0), 1e4);
    });
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      residuals_[i] -= tree.leaf[nodes[i] - Tree::kLeaves];
    }
    return tree;
  }

 private:
  using Histogram = std::array<ResidualSum, kBins + 1>;

  void split(Tree& tree, unsigned node, std::span<const Histogram> histograms) {
    constexpr float kNever = 1e9;
    tree.threshold[node] = kNever;
    ResidualSum all;
    for (const ResidualSum& bin : histograms.front()) {
      all.add(bin);
    }
    double most_explained = 0;
    for (std::size_t feature = 0; feature < width_; ++feature) {
      if (width_ > kFewFeatures && random_() > kShareOfFeatures * std::mt19937::max()) {
        continue;
      }
      ResidualSum left;
      for (std::size_t bin = 0; bin < thresholds_[feature].size(); ++bin) {
        left.add(histograms[feature][bin]);
        const ResidualSum right{all.sum - left.sum, all.count - left.count};
        if (std::min(left.count, right.count) >= kFewestInALeaf &&
            left.explained() + right.explained() > most_explained) {
          most_explained = left.explained() + right.explained();
          tree.feature[node] = feature;
          tree.threshold[node] = thresholds_[feature][bin];
        }
      }
    }
  }

  std::span<const Row> rows_;
  std::size_t width_;
  std::vector<std::uint8_t> bins_;
  std::vector<std::vector<float>> thresholds_;
  std::vector<double> residuals_;
  std::mt19937 random_{width_};
};

/// Least squares.
BoostedTrees fit_trees(std::span<const Row> rows, std::size_t count) {
  TreeGrower grower(rows);
  BoostedTrees fitted{{grower.centre()}};
  while (fitted.trees.size() < count) {
    fitted.trees.push_back(grower.grow());
  }
  return fitted;
}

/// Element i is the sum of the squared errors of the first i + 1 trees.
std::vector<double> errors_by_size(std::span<const Tree> trees, std::span<const Row> rows) {
  std::vector<double> errors(trees.size());
  for (const Row& row : rows) {
    double residual = row.value;
    for (std::size_t i = 0; i < trees.size(); ++i) {
      residual -= trees[i].predict(row.features);
      errors[i] += residual * residual;
    }
  }
  return errors;
}

std::vector<Row> missed_by(const Ridge& ridge, std::vector<Row> rows) {
  for (Row& row : rows) {
    row.value -= ridge.predict(row.features);
  }
  return rows;
}

/// The squared error of ridges with this penalty, each on the half that it has not seen.
double error_of_ridges(const Halves& halves, double penalty) {
  double error = 0;
  for (const std::size_t half : {0, 1}) {
    for (const Row& miss : missed_by(fit_ridge(halves[1 - half], penalty), halves[half])) {
      error += miss.value * miss.value;
    }
  }
  return error;
}

/// Each half is judged by a fit that has seen only the other: on its own data, errors look small.
Prior::Fit cross_fit(const Halves& halves) {
  const double penalty =
      std::ranges::min(kPenalties, {}, [&](double one) { return error_of_ridges(halves, one); });
  std::vector<double> errors(kMostTrees);
  const double doubt =
      1 + (kRowsOfDoubt / static_cast<double>(halves[0].size() + halves[1].size()));
  std::vector<Row> all;
  std::vector<Row> misses;
  for (const std::size_t half : {0, 1}) {
    const Ridge ridge = fit_ridge(halves[1 - half], penalty);
    const auto rest = fit_trees(missed_by(ridge, halves[1 - half]), kMostTrees);
    const std::vector<Row> unseen = missed_by(ridge, halves[half]);
    std::ranges::transform(errors, errors_by_size(rest.trees, unseen), errors.begin(), std::plus{});
    for (const Row& row : unseen) {
      const double error = std::abs(row.value - rest.predict(row.features));
      misses.push_back({row.features, error * kDeviationPerAbsoluteError * doubt});
    }
    all.insert(all.end(), halves[half].begin(), halves[half].end());
  }
  const double enough = std::ranges::min(errors) * kErrorTolerance;
  const auto last = std::ranges::find_if(errors, [&](double error) { return error <= enough; });
  const Ridge ridge = fit_ridge(all, penalty);
  return {ridge, fit_trees(missed_by(ridge, all), last - errors.begin() + 1),
          fit_trees(misses, std::min(kDeviationTrees, 1 + (all.size() / kRowsPerTree)))};
}

template <typename T>
void append(std::string& text, T number) {
  std::array<char, 32> digits{};
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  text += ' ';
}

void append_ridge(std::string& text, const Ridge& ridge) {
  append(text, ridge.offset);
  for (const auto& [least, most, slope] : ridge.terms) {
    for (const float number : {least, most, slope}) {
      append(text, number);
    }
  }
  text.back() = '\n';
  text += '\n';
}

/// One line for each tree.
void append_trees(std::string& text, std::span<const Tree> trees) {
  for (const Tree& tree : trees) {
    for (int node = 1; node < Tree::kLeaves; ++node) {
      append(text, tree.feature[node]);
      append(text, tree.threshold[node]);
    }
    for (const float leaf : tree.leaf) {
      append(text, leaf);
    }
    text.back() = '\n';
  }
  text += '\n';
}

}  // namespace

Prior fit_prior(std::span<const std::vector<model::Observation>> cases) {
  // A case stays in one half, because its observations share its peculiarities.
  std::map<std::uint64_t, Halves> rows;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    for (const model::Observation& observation : cases[i]) {
      rows[observation.groups.front()][std::popcount(i) % 2].push_back(
          {observation.features, observation.value});
    }
  }
  Prior prior;
  for (const auto& [group, halves] : rows) {
    if (std::min(halves[0].size(), halves[1].size()) < kFewestRows) {
      continue;
    }
    const std::size_t count = halves[0].front().features.size();
    const auto is_alike = [&](const Row& row) { return row.features.size() == count; };
    if (count > 0 && std::ranges::all_of(halves[0], is_alike) &&
        std::ranges::all_of(halves[1], is_alike)) {
      prior.fits[group] = cross_fit(halves);
    }
  }
  return prior;
}

std::string text_of(const Prior& prior) {
  std::string text;
  for (const auto& [group, fit] : prior.fits) {
    text += fmt::format("{} {}\n\n", group, fit.ridge.terms.size());
    append_ridge(text, fit.ridge);
    append_trees(text, fit.rest.trees);
    append_trees(text, fit.deviation.trees);
  }
  return text;
}

}  // namespace simmer::costs
