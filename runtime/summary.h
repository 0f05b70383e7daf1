#pragma once

#include <string>

#include "tuner/stats/case_stats.h"
#include "tuner/stats/counters.h"

namespace simmer::runtime {

/// What Simmer did for the job, in a screenful of lines at most.
std::string summary_of(const tuner::Counters& counters, const tuner::Totals& totals);

}  // namespace simmer::runtime
