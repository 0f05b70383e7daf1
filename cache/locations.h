#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace simmer::cache {

inline constexpr std::uint64_t kDefaultLimitBytes = std::uint64_t{256} << 20;

struct Locations {
  std::filesystem::path writable;  // empty: nothing is written
  std::vector<std::filesystem::path> read_only;
  std::filesystem::path frozen;                    // read-only too, but it need not exist
  std::uint64_t limit_bytes = kDefaultLimitBytes;  // of the writable one
  std::string complaint;                           // about a setting, for the user
};

/// SIMMER_CACHE_DIR, SIMMER_CACHE_PATH and SIMMER_CACHE_LIMIT, with their defaults. Touches no
/// file.
Locations locations_from_environment();

/// For a job that must not write. Where it names read-only locations, it takes its records from
/// those alone, since other jobs keep changing the writable one.
Locations frozen(Locations locations);

/// For a command that changes the cache. Throws if there is none, or if a setting is invalid.
const std::filesystem::path& writable_folder(const Locations& locations);

}  // namespace simmer::cache
