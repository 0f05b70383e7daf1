#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/sample.h"

namespace simmer::model {

/// A ridge regression. It needs far fewer samples than trees do, and like them it stays flat beyond
/// the data.
class Ridge {
 public:
  /// `penalty` is the weight, in samples, of the belief that every slope is zero.
  static Ridge fit(std::span<const Sample> samples, double penalty);
  /// The inverse of text(). Throws std::invalid_argument.
  static Ridge parse(std::string_view text, std::size_t feature_count);

  double predict(std::span<const float> features) const;
  std::string text() const;

 private:
  struct Term {
    float least;
    float most;
    float slope;
  };

  float offset_ = 0;
  std::vector<Term> terms_;
};

}  // namespace simmer::model
