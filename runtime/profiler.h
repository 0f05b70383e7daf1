#pragma once

#include "tuner/tuner.h"

namespace simmer::runtime {

/// Pauses the tuner for each profile that torch takes, since CUPTI records the kernels of all
/// threads. The tuner must live as long as the process.
void pause_while_profiling(tuner::Tuner& tuner);

}  // namespace simmer::runtime
