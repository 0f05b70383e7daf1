#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "cache/io/file_system.h"

namespace simmer::cache {

/// A job's summary as it last stood. Times are milliseconds since 1970.
struct SavedSummary {
  /// Without a text.
  static SavedSummary of_this_process();

  std::string program;
  std::string host;
  std::int64_t process = 0;
  std::int64_t parent = 0;
  std::int64_t started = 0;
  std::int64_t written = 0;
  bool has_ended = false;
  double speedup = 0;  // as measured; 0 if it was not
  double uncertainty = 0;
  std::string text;
};

/// The summaries of the latest jobs, one file each in the cache's `summaries` folder. Its methods
/// throw what the file system does.
class SummaryLog {
 public:
  static constexpr std::size_t kMostFiles = 64;

  SummaryLog(FileSystem& files, const std::filesystem::path& cache)
      : files_(files), folder_(cache / "summaries") {}

  /// Replaces the same job's earlier one. The first call also removes the oldest of other jobs.
  void save(SavedSummary summary);
  /// The latest first, without those that are damaged.
  std::vector<SavedSummary> load() const;

 private:
  void remove_oldest() const;

  FileSystem& files_;
  const std::filesystem::path folder_;
  bool has_tidied_ = false;
};

}  // namespace simmer::cache
