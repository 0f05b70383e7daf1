#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "cache/record.h"

namespace simmer::command {

/// A tuned case whose winner is slower than the ceiling.
struct Opening {
  cache::Record record;
  double winner_us = 0;
  /// In each second of the job, or in one call if its rate is not known.
  double left_us = 0;
};

/// Those of the caches in use, with the most time left to win first. An empty `op` stands for all.
std::vector<Opening> openings_of(const std::string& op);

void print_openings(const std::vector<Opening>& openings, std::ostream& out);

}  // namespace simmer::command
