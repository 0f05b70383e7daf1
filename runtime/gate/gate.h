#pragma once

#include "runtime/gate/detour.h"

namespace simmer::gate {

/// Makes `handler` run before each call of the CUDA driver but for a list of harmless queries, on
/// whichever thread makes it. `library` is the driver's name. Once for each process, and before
/// CUDA has a context. Does not initialise CUDA.
///
/// Throws std::runtime_error with the reason if that cannot be done or fails its self-test. The
/// handler then never runs.
void open(const char* library, Handler handler);

}  // namespace simmer::gate
