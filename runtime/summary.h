#pragma once

#include <string>

#include "cache/counter_table.h"
#include "tuner/stats/case_stats.h"
#include "tuner/stats/counters.h"

namespace simmer::runtime {

/// What Simmer did for the job, in a screenful of lines at most.
std::string summary_of(const tuner::Counters& counters, const tuner::Totals& totals,
                       const std::string& fusion_obstacle = {});

cache::Readings readings_of(const tuner::Counters& counters, bool tuning_idle, bool may_fuse);
std::string stats_json(const cache::Readings& readings);

}  // namespace simmer::runtime
