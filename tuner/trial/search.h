#pragma once

#include <optional>
#include <span>
#include <vector>

#include "references/core/case.h"
#include "tuner/history/predictor.h"
#include "tuner/trial/trial_entry.h"

/// What a trial tries, where it cannot try everything.
namespace simmer::tuner {

/// The configurations to time once stock and the defaults have been, most promising first. Stock
/// is the first entry, and each default comes before its alternatives.
std::vector<TrialEntry*> promising_alternatives(std::span<TrialEntry> entries,
                                                const Classified& subject,
                                                const Predictor& predictor);

/// A case of the same class with about a quarter of the size, to stand in for one that does not
/// fit into the memory that the job leaves free. Empty if there is none.
std::optional<Case> smaller_case(const Case& c);

}  // namespace simmer::tuner
