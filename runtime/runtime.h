#pragma once

#include <c10/core/DispatchKeySet.h>

#include <string>

#include "references/core/call.h"
#include "references/core/op.h"

/// Simmer in this process. Everything here is thread-safe.
namespace simmer::runtime {

/// Reads the environment and installs the hooks, once. Starts no thread and does not touch CUDA.
void start();
/// Stops the tuner and writes the statistics, once. Also runs by itself when the process exits.
void stop();
/// The counters as JSON, all of them also where Simmer is not active.
std::string stats();

/// Whether a call that would go next to this backend should be offered to serve().
bool wants(c10::DispatchKey backend);
/// False if stock must serve the call.
bool serve(const Op& op, const Call& call, Outputs& outputs);
/// The same for a call on whole lists, for which another case stands.
bool serve_represented(const Case& representative, double scale, const Call& call,
                       Outputs& outputs);

}  // namespace simmer::runtime
