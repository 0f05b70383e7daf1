#pragma once

#include <span>
#include <vector>

#include "tuner/history/predictor.h"
#include "tuner/trial/trial_entry.h"

namespace simmer::tuner {

/// The configurations to time once stock and the defaults have been, most promising first. Stock
/// is the first contender, and each default comes before its alternatives.
std::vector<TrialEntry*> promising_alternatives(std::span<TrialEntry> contenders,
                                                const Classified& subject,
                                                const Predictor& predictor);

}  // namespace simmer::tuner
