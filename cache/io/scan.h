#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "cache/format/reader.h"
#include "cache/io/file_system.h"

namespace simmer::cache {

inline constexpr std::uint64_t kMaxFileBytes = std::uint64_t{4} << 30;

struct Place {
  const std::filesystem::path& file;
  std::size_t line;

  std::string text() const { return file.string() + ":" + std::to_string(line); }
};

/// What a scan finds. A cause is a clause for the user.
struct Visitor {
  std::function<void(const Place&, Record)> on_record;
  std::function<void(const Place&, const std::string& cause)> on_damage;
  std::function<void(const Place&, std::string_view line)> on_newer_format;
  /// A file or a folder, or the rest of a file.
  std::function<void(const std::filesystem::path&, const std::string& cause)> on_unreadable;
};

/// How far a file has been read.
struct Bookmark {
  Reader::Position position;
  std::uint64_t bytes = 0;  // its size then
};
using Bookmarks = std::map<std::filesystem::path, Bookmark>;

/// Reads on from the bookmark, and moves it. False if the file is gone, or was not read to its end.
bool scan_file(FileSystem& file_system, const FileInfo& file, Bookmark& bookmark,
               const Visitor& visitor);

/// Reads what a bundle or a folder's files have gained, also while the folder is being compacted.
/// A record may come more than once. False, without a complaint, if there is no such location.
bool scan(FileSystem& file_system, const std::filesystem::path& location, Bookmarks& bookmarks,
          const Visitor& visitor);

/// All of a location, which is unreadable if it is missing.
void scan_whole(FileSystem& file_system, const std::filesystem::path& location,
                const Visitor& visitor);

}  // namespace simmer::cache
