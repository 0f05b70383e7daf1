#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

namespace simmer::tuner {

/// How finely a floating dtype resolves numbers.
struct Precision {
  double epsilon = 0;
  double smallest = 0;  // its smallest step, among the subnormals
};

/// One element of a result, three ways.
struct Element {
  double truth = 0;
  double magnitude = 0;  // √Σterms², or 0
  double stock = 0;
  double candidate = 0;
};

/// A limit that a candidate broke.
struct Breach {
  std::string inequality;
  /// So far beyond the limit that chance cannot explain it.
  bool is_gross = true;
};

/// The validation rule for one result, on numbers alone: a candidate's error may be at most twice
/// stock's, with a floor of rounding size. Elements may be pooled from several runs.
class ErrorStats {
 public:
  /// Fewer errors than this differ by more than a factor of two through chance alone.
  static constexpr std::int64_t kEnoughElements = 1000;

  /// Ignores an element for which truth or stock is not finite.
  void add(const Element& element, const Precision& precision);
  /// The worst one, if any.
  std::optional<Breach> breach() const;
  /// The greatest ratio of an error to its limit; 0 without elements.
  double error_to_limit() const;

 private:
  struct Limit;
  Limit tightest_limit() const;

  struct Errors {
    /// `outward` is the truth's sign, and `unit` the reciprocal of the element's rounding.
    void add(double error, double outward, double unit) {
      squares += error * error;
      largest = std::max(largest, std::abs(error));
      largest_relative = std::max(largest_relative, std::abs(error) * unit);
      signed_sum += error;
      outward_sum += outward * error;
    }

    double squares = 0;
    double largest = 0;
    double largest_relative = 0;
    double signed_sum = 0;
    double outward_sum = 0;  // signed away from zero, which shows truncation
  };

  std::int64_t count_ = 0;
  Errors stock_;
  Errors candidate_;
  Errors rounding_;
};

}  // namespace simmer::tuner
