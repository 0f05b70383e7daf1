#pragma once

#include <string>

namespace simmer::runtime {

/// Loads a shared library for good, and calls its simmer_plugin(). Throws if either fails.
void load_plugin(const std::string& path);

/// Those of SIMMER_PLUGINS, but for the Python files, which the package loads. A failure costs a
/// warning.
void load_plugins_from_environment();

}  // namespace simmer::runtime
