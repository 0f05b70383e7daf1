#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cache/record.h"

namespace simmer::cache {

struct Locations {
  std::filesystem::path writable;  // empty: nothing is written
  std::vector<std::filesystem::path> read_only;
};

/// SIMMER_CACHE_DIR and SIMMER_CACHE_PATH, with their defaults.
Locations locations_from_environment();

/// The records on disk. Any number of processes may share the same locations.
///
/// Not thread-safe. Never throws: trouble goes to `on_trouble` as a sentence for the user, and
/// whatever could be read is returned. Calls may block for as long as the file system does.
class Store {
 public:
  using TroubleHandler = std::function<void(const std::string&)>;

  Store(Locations locations, TroubleHandler on_trouble);

  /// The current record of each (GPU, torch version, op, case), in an order that depends only on
  /// the records themselves.
  std::vector<Record> load();

  /// Once this returns, the record survives the death of the process.
  void append(const Record& record);
};

}  // namespace simmer::cache
