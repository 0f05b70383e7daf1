#pragma once

#include <span>
#include <vector>

#include "tuner/contender.h"
#include "tuner/predictor.h"

namespace simmer::tuner {

/// The configurations to time once stock and the defaults have been, most promising first. Stock
/// is the first contender, and each default comes before its alternatives.
std::vector<Contender*> promising_alternatives(std::span<Contender> contenders,
                                               const Classified& subject,
                                               const Predictor& predictor);

}  // namespace simmer::tuner
