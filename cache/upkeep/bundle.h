#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "cache/io/file_system.h"
#include "cache/locations.h"

namespace simmer::cache {

struct Transfer {
  /// The records in the bundle or bundles, by kind_of().
  std::map<std::string, std::size_t> records;
  /// Those of them that an import added to the cache.
  std::size_t added = 0;
  /// Lines that were left out, and a sentence about the first.
  std::size_t skipped = 0;
  std::string first_skipped;
};

/// Writes the records of all locations into one file, which is replaced whole or not at all. Equal
/// records give equal bytes. Throws if a location cannot be read, rather than ship a part.
Transfer export_bundle(FileSystem& file_system, const Locations& locations,
                       const std::filesystem::path& bundle);

/// Adds the sound records of bundles or cache folders to the writable location. Adds nothing, and
/// throws, if one of them is unreadable or foreign, or if the result would be over the limit.
Transfer import_bundles(FileSystem& file_system, const Locations& locations,
                        std::span<const std::filesystem::path> bundles);

}  // namespace simmer::cache
