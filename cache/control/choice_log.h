#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "cache/io/file_system.h"

namespace simmer::cache {

/// From `time` on, the implementation serves the case. What holds for all ops has only a
/// `reason`, and its `topic`.
struct Change {
  std::chrono::system_clock::time_point time;
  std::string op;
  std::string case_text;
  std::string implementation;
  std::string reason;
  const char* topic = "orders";
};

/// One process's changes of choice, as JSON lines in the cache's `choices` folder. Not thread-safe.
class ChoiceLog {
 public:
  /// A full file takes the place of the one before it.
  static constexpr std::size_t kFileBytes = 512 << 10;
  static constexpr std::chrono::days kLifetime{14};

  explicit ChoiceLog(const std::filesystem::path& cache);

  /// Once this returns, they survive the death of the process. Throws what the file system does.
  void append(FileSystem& files, std::span<const Change> changes);

 private:
  void remove_old_files(FileSystem& files) const;

  std::filesystem::path file_;
  std::size_t bytes_ = 0;
  bool has_tidied_ = false;
};

}  // namespace simmer::cache
