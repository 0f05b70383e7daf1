#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "cache/io/file_system.h"
#include "cache/record.h"

namespace simmer::cache {

struct CompactionRules {
  /// For records and compiled kernels together.
  std::uint64_t most_bytes = std::numeric_limits<std::uint64_t>::max();
  /// Asked once about each record that is not superseded.
  std::function<bool(const Record&)> keeps = [](const Record& /*record*/) { return true; };
  bool is_dry_run = false;
};

struct Compaction {
  std::uint64_t bytes_before = 0;
  std::uint64_t bytes_after = 0;
  // Counts of records.
  std::size_t kept = 0;
  std::size_t superseded = 0;
  std::size_t damaged = 0;
  std::size_t evicted = 0;  // for lack of room
  std::size_t evicted_kernels = 0;
  /// Files that it left as they were, each with its reason.
  std::vector<std::string> left;
};

/// Rewrites the files that Simmer has written into a folder as one. Takes no lock, and may run
/// beside writers, readers and other compactions, and be killed at any point.
///
/// It renames each file before it reads it. A writer that finds its file's name gone after a write
/// repeats the record in a new file, so each finished record is either read here or written again.
///
/// Where room is short, untuned cases go first, then the oldest, and those with rejections last.
/// Throws std::system_error; no record is lost then.
Compaction compact(FileSystem& file_system, const std::filesystem::path& folder,
                   const CompactionRules& rules);

/// What counts towards a folder's limit. Throws std::system_error.
std::uint64_t bytes_in_use(FileSystem& file_system, const std::filesystem::path& folder);

/// Compacts a folder that is over its limit or littered with the files of past jobs, unless another
/// process is doing so. Throws std::system_error.
std::optional<Compaction> compact_if_due(FileSystem& file_system,
                                         const std::filesystem::path& folder,
                                         std::uint64_t limit_bytes);

}  // namespace simmer::cache
