#include <cstdlib>
#include <sstream>
#include <system_error>

#include "cache/store.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// The job may change its working folder before the cache is read or written.
fs::path anchored(const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  return error ? path : absolute;
}

fs::path writable_location() {
  if (const fs::path chosen = variable("SIMMER_CACHE_DIR"); !chosen.empty()) {
    return anchored(chosen);
  }
  // The XDG specification says to ignore a relative path.
  if (const fs::path caches = variable("XDG_CACHE_HOME"); caches.is_absolute()) {
    return caches / "simmer";
  }
  if (const fs::path home = variable("HOME"); home.is_absolute()) {
    return home / ".cache" / "simmer";
  }
  return {};
}

}  // namespace

Locations locations_from_environment() {
  Locations locations{.writable = writable_location()};
  std::istringstream entries(variable("SIMMER_CACHE_PATH"));
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (!entry.empty()) {
      locations.read_only.push_back(anchored(entry));
    }
  }
  return locations;
}

}  // namespace simmer::cache
