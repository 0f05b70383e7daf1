#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cache/record.h"

namespace simmer::warm {

/// The records of these bundles or folders, or else of the caches in use, with those of cases that
/// were met but never tuned. Throws if one that is named yields none.
std::vector<cache::Record> read_sources(const std::vector<std::string>& sources);

/// Creates it if need be. Throws if nothing can be kept there.
std::filesystem::path writable_cache();

}  // namespace simmer::warm
