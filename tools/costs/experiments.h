#pragma once

#include "tools/costs/score.h"
#include "tools/costs/timings.h"

// Each takes the cases of one op family, and prints what it finds.

namespace simmer::costs {

/// First picks and the search, with each model family and each size range held out in turn.
void hold_out(const Timings& timings, const Cases& cases, Checklist& checklist);
/// First picks after learning online, from no prior and from a wrong one.
void replay(const Timings& timings, const Cases& cases, Checklist& checklist);
/// First picks with the shipped prior, which is a fair test only on cases that it was not fitted
/// on.
void try_shipped_prior(const Timings& timings, const Cases& cases, Checklist& checklist);
/// How long predictions take on this host.
void time_predictions(const Timings& timings, const Cases& cases);

}  // namespace simmer::costs
