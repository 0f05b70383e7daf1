// What libsimmer_core.so exports, for the shim and the Python package.

#include <cstdio>
#include <exception>

#include "runtime/runtime.h"
#include "tuner/stats/log.h"

#pragma GCC visibility push(default)
extern "C" {

void simmer_core_start() {
  try {
    simmer::runtime::start();
  } catch (const std::exception& error) {
    simmer::log::warn("cannot start, so the job runs on stock: " + simmer::log::summary(error));
  }
}

void simmer_core_stop() { simmer::runtime::stop(); }

/// The counters as JSON. Writes and returns as snprintf does.
std::size_t simmer_core_stats(char* buffer, std::size_t size) {
  return std::snprintf(buffer, size, "%s", simmer::runtime::stats().c_str());
}
}
#pragma GCC visibility pop
