#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cache/control/crash_log.h"
#include "cache/store.h"

namespace simmer::tuner {

/// Makes a file system whose calls fail if they show no progress for `patience`.
using FileSystemFactory =
    std::function<std::shared_ptr<cache::FileSystem>(std::chrono::milliseconds patience)>;

inline std::shared_ptr<cache::FileSystem> host_file_system(std::chrono::milliseconds patience) {
  return cache::with_deadline(std::make_shared<cache::FileSystem>(), patience);
}

/// All the files that the worker uses. For its thread alone, except where noted.
class Storage {
 public:
  Storage(cache::Locations locations, const cache::Store::TroubleHandler& on_trouble,
          const FileSystemFactory& make_file_system);

  cache::Store& store() { return store_; }
  cache::CrashLog& crash_log() { return crash_log_; }
  /// For the orders and the log of choices.
  cache::FileSystem& control_files() { return *control_files_; }
  /// On any thread: whether the worker is inside a call of the file system, which may hang.
  bool is_in_use() const { return calls_ > 0; }

  /// Before the worker starts: reads the records, and keeps them for the first read_all(). Returns
  /// the trouble if some cannot be read.
  std::optional<std::string> read_ahead();
  /// As the store's.
  void read_all(cache::Bookmarks& bookmarks, const cache::Store::RecordHandler& on_record);
  void append(const cache::Record& record);

 private:
  struct ReadAhead {
    std::vector<std::pair<std::string, cache::Record>> records;  // each with its location
    std::string trouble;
  };

  std::shared_ptr<cache::FileSystem> counted(const FileSystemFactory& make_file_system);

  const cache::Store::TroubleHandler on_trouble_;
  std::atomic<int> calls_ = 0;
  std::optional<ReadAhead> ahead_;
  std::shared_ptr<cache::FileSystem> control_files_;
  cache::CrashLog crash_log_;
  cache::Store store_;
};

}  // namespace simmer::tuner
