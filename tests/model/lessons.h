#pragma once

#include <functional>
#include <random>
#include <vector>

#include "model/query.h"

namespace simmer::model {

/// Cases of one observation each, of a function of one feature in [-1, 1].
inline std::vector<std::vector<Observation>> lessons(const Groups& groups,
                                                     const std::function<double(float)>& truth,
                                                     double noise = 0, int count = 400) {
  std::mt19937 random(count);
  std::vector<std::vector<Observation>> cases;
  for (int i = 0; i < count; ++i) {
    const float x = std::uniform_real_distribution<float>(-1, 1)(random);
    cases.push_back({{groups, {x}, truth(x) + (noise * std::normal_distribution()(random))}});
  }
  return cases;
}

}  // namespace simmer::model
