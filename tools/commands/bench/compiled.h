#pragma once

#include <span>

#include "tools/commands/bench/measurement.h"

namespace simmer::measure {

/// Fills in `compiled_us`, by the `python3` on PATH. Throws if that has no torch.
void time_compiled(std::span<Measurement> measurements, c10::Device device);

}  // namespace simmer::measure
