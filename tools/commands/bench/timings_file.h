#pragma once

#include <string>

#include "tools/measure/measurement.h"
#include "tuner/device/processor.h"

namespace simmer::measure {

/// One line of a timings file, whose format docs/model.md describes.
std::string timings_line(const Measurement& measurement, const tuner::Processor& processor);

}  // namespace simmer::measure
