#pragma once

#include "tools/costs/score.h"
#include "tools/costs/timings.h"

// Each prints what it finds, by op family.

namespace simmer::costs {

/// First picks and the search, with each model family and each size range held out in turn.
void hold_out(const Timings& timings, Checklist& checklist);
/// First picks after learning online, from no prior and from a wrong one.
void replay(const Timings& timings, Checklist& checklist);
/// First picks with the shipped prior, which is a fair test only on cases that it was not fitted
/// on.
void try_shipped_prior(const Timings& timings, Checklist& checklist);
/// First picks with the shipped prior, on the cases that are not among the `known` ones: those that
/// the prior was fitted on, and the model's constants chosen by.
void try_untouched(const Timings& untouched, const Timings& known, Checklist& checklist);

}  // namespace simmer::costs
