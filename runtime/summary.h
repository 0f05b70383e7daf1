#pragma once

#include <string>

#include "tuner/counters.h"
#include "tuner/tally.h"

namespace simmer::runtime {

/// What Simmer did for the job, in a screenful of lines at most.
std::string summary_of(const tuner::Counters& counters, const tuner::Totals& totals);

}  // namespace simmer::runtime
