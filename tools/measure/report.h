#pragma once

#include <string>

#include "tools/measure/measurement.h"
#include "tuner/processor.h"

namespace simmer::measure {

/// What stands above the tables.
std::string heading(const tuner::Processor& processor, double copy_bytes_per_us);
/// One row for each candidate.
std::string table(const Measurement& measurement, const tuner::Processor& processor,
                  double copy_bytes_per_us);
/// One line of a timings file, whose format docs/model.md describes.
std::string json_line(const Measurement& measurement, const tuner::Processor& processor);

}  // namespace simmer::measure
