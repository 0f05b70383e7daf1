#pragma once

#include <string>

#include "tools/costs/timings.h"

namespace simmer::costs {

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
  /// The three shares, as percentages.
  std::string text() const;

 private:
  int cases_ = 0;
  int harmed_ = 0;
  double log_speedup_ = 0;
  double best_log_speedup_ = 0;
};

/// Six characters wide.
std::string percent(double share);

/// Prints each item with its outcome. One that is not met fails the run.
class Checklist {
 public:
  void require(const std::string& what, bool is_met);
  bool is_met() const { return is_met_; }

 private:
  bool is_met_ = true;
};

}  // namespace simmer::costs
