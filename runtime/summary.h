#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tuner/stats/case_stats.h"
#include "tuner/stats/counters.h"

namespace simmer::runtime {

/// What Simmer did for the job, in a screenful of lines at most.
std::string summary_of(const tuner::Counters& counters, const tuner::Totals& totals,
                       const std::string& fusion_obstacle = {});

std::string stats_json(const tuner::Counters& counters, bool tuning_idle, bool may_fuse);

/// `%p` in the path stands for the process id. Failure costs a warning.
void write_stats(std::string path, const std::string& json,
                 std::optional<std::filesystem::file_time_type> unless_written_since);

}  // namespace simmer::runtime
