#pragma once

#include <istream>
#include <vector>

#include "tools/measure/measurement.h"

namespace simmer::measure {

/// Reads lines of the form "OP CASE". "# group NAME" labels those that follow; other comments and
/// blank lines are skipped. A bad line becomes a measurement that has failed.
std::vector<Measurement> read_cases(std::istream& input, c10::Device device);

}  // namespace simmer::measure
