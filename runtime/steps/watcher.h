#pragma once

#include <functional>

#include "tuner/gain/step_finder.h"

namespace simmer::steps {

/// Gets each boundary on the thread that reached it, one at a time. Returns whether to go on.
using Listener = std::function<bool(Boundary)>;

/// Once in a process. Until it has found an optimizer, each of the job's ops pays for a callback.
void watch(Listener listener);

/// Tells the tuner of each step of an optimizer on this thread. Ops pay nothing for it.
void watch_optimizers();

}  // namespace simmer::steps
