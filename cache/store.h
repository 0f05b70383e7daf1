#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "cache/io/deadline.h"
#include "cache/io/scan.h"
#include "cache/locations.h"
#include "cache/record.h"

namespace simmer::cache {

/// The records on disk. Any number of processes may share the same locations.
///
/// Not thread-safe. Never throws: each kind of trouble goes to `on_trouble` once, as a sentence for
/// the user, and whatever could be read is returned. A file system that hangs is trouble too.
class Store {
 public:
  using TroubleHandler = std::function<void(const std::string&)>;
  using RecordHandler = std::function<void(const std::filesystem::path& location, Record)>;

  Store(Locations locations, TroubleHandler on_trouble,
        std::shared_ptr<FileSystem> file_system = with_deadline());

  const Locations& locations() const { return locations_; }

  /// The current record of each (GPU, torch version, op, case), in an order that depends only on
  /// the records themselves.
  std::vector<Record> load();
  /// Also one for each case that a job met and nobody has tuned.
  std::vector<Record> load_with_untuned();

  /// Hands over every record as it is stored, superseded or not, and notes in `bookmarks` how far
  /// the writable folder has been read.
  void read_all(Bookmarks& bookmarks, const RecordHandler& on_record);
  /// What the writable folder has gained since. A record may come again.
  void read_news(Bookmarks& bookmarks, const RecordHandler& on_record);

  /// Once this returns, the record survives the death of the process. Now and then it also
  /// compacts the folder, to keep it within its limit.
  void append(const Record& record);

  /// Whether every record so far could be read.
  bool has_read_all() const {
    return !reported_.contains(Trouble::kUnreadable) && !reported_.contains(Trouble::kDamaged) &&
           !reported_.contains(Trouble::kNewerFormat);
  }

  /// Goes to `on_trouble`, unless a reader has complained before.
  void report_stale(const std::string& message) { report(Trouble::kStale, message); }

 private:
  enum class Trouble : std::uint8_t {
    kSetting,
    kUnreadable,
    kDamaged,
    kNewerFormat,
    kStale,
    kUnwritable,
    kFull
  };

  /// `bookmarks` is null for a location that must exist.
  void read(const std::filesystem::path& location, Bookmarks* bookmarks,
            const RecordHandler& on_record);
  void write(const std::string& line);
  void keep_within_limit(std::size_t bytes_added);
  void report(Trouble trouble, const std::string& message);

  Locations locations_;
  TroubleHandler on_trouble_;
  std::shared_ptr<FileSystem> file_system_;
  std::set<Trouble> reported_;
  std::filesystem::path own_file_;  // empty until the first append, and after a failed one
  pid_t owner_ = 0;
  int failed_writes_in_a_row_ = 0;
  std::uint64_t unchecked_bytes_ = 0;
  std::chrono::steady_clock::time_point next_check_;
};

}  // namespace simmer::cache
