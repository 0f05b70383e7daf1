#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/costs/timings.h"

namespace simmer::costs {

/// What a table's row starts with.
std::string row_head(const std::string& name, std::size_t cases);

/// How well one way of picking did on some cases. Means are geometric.
class Score {
 public:
  /// The best candidate is the fastest of all that were timed.
  void add(const TimedCase& timed, std::size_t picked);

  int cases() const { return cases_; }
  /// Of the picks over stock.
  double speedup() const;
  /// The picks' speed as a share of the best candidates'.
  double of_best() const;
  /// The picks' gain over stock as a share of the best candidates'.
  double of_gain() const;
  /// The share of the cases where the pick is more than 5% slower than stock.
  double harmed() const;
  /// The three shares as percentages, for a table's row.
  std::string cell() const;

 private:
  int cases_ = 0;
  int harmed_ = 0;
  double log_speedup_ = 0;
  double best_log_speedup_ = 0;
};

/// The tuner's search among the configurations on offer, against timing them all.
class SearchScore {
 public:
  void add(const TimedCase& timed, const tuner::Predictor& predictor);

  /// The speed of what it finds, as a share of that of the best on offer.
  double of_exhaustive() const;
  /// The share that it times: of the alternatives, and with stock and the defaults counted too.
  double of_alternatives() const;
  double of_candidates() const;
  /// The three shares as percentages, for a table's row.
  std::string cell() const;

 private:
  double cases_ = 0;
  double defaults_ = 0;
  double alternatives_ = 0;
  double timed_ = 0;
  double log_share_ = 0;
};

/// One row of a table: several ways of picking, and the search.
struct Outcome {
  std::vector<Score> picks;
  SearchScore search;

  void add(const TimedCase& timed, std::span<const std::size_t> picked,
           const tuner::Predictor& predictor);
  /// Nothing if it has no cases.
  void print(const std::string& name) const;
};

/// Prints each item with its outcome. One that is not met fails the run.
class Checklist {
 public:
  void require(const std::string& what, bool is_met);
  bool is_met() const { return is_met_; }

 private:
  bool is_met_ = true;
};

}  // namespace simmer::costs
