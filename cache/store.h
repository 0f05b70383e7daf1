#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "cache/file_system.h"
#include "cache/record.h"

namespace simmer::cache {

class Merger;

struct Locations {
  std::filesystem::path writable;  // empty: nothing is written
  std::vector<std::filesystem::path> read_only;
};

/// SIMMER_CACHE_DIR and SIMMER_CACHE_PATH, with their defaults.
Locations locations_from_environment();

/// The records on disk. Any number of processes may share the same locations.
///
/// Not thread-safe. Never throws: each kind of trouble goes to `on_trouble` once, as a sentence for
/// the user, and whatever could be read is returned. Calls may block for as long as the file system
/// does.
class Store {
 public:
  using TroubleHandler = std::function<void(const std::string&)>;

  Store(Locations locations, TroubleHandler on_trouble,
        std::shared_ptr<FileSystem> file_system = std::make_shared<FileSystem>());

  /// The current record of each (GPU, torch version, op, case), in an order that depends only on
  /// the records themselves.
  std::vector<Record> load();
  /// Also one for each case that a job met and nobody has tuned.
  std::vector<Record> load_with_untuned();

  /// Once this returns, the record survives the death of the process.
  void append(const Record& record);

 private:
  enum class Trouble : std::uint8_t { kUnreadable, kDamaged, kNewerFormat, kUnwritable };

  void load_location(const std::filesystem::path& location, Merger& merger);
  void load_file(const std::filesystem::path& file, Merger& merger);
  std::filesystem::path own_file();
  void report(Trouble trouble, const std::string& message);

  Locations locations_;
  TroubleHandler on_trouble_;
  std::shared_ptr<FileSystem> file_system_;
  std::set<Trouble> reported_;
  std::string writer_id_;  // empty until the first append, and after a failed one
  int failed_writes_in_a_row_ = 0;
};

}  // namespace simmer::cache
