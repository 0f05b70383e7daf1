#pragma once

#include <span>

namespace simmer::model {

struct Sample {
  std::span<const float> features;  // as many in every sample
  double value = 0;
};

}  // namespace simmer::model
