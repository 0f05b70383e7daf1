#include "cache/io/scan.h"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "cache/io/file_names.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

constexpr int kMostListings = 16;

Reader::Handlers handlers_for(const fs::path& file, const Visitor& visitor) {
  return {
      [&](std::size_t line, Record record) { visitor.on_record({file, line}, std::move(record)); },
      [&](std::size_t line, const std::string& cause) { visitor.on_damage({file, line}, cause); },
      [&](std::size_t line, std::string_view text) {
        visitor.on_newer_format({file, line}, text);
      }};
}

}  // namespace

bool scan_file(FileSystem& file_system, const FileInfo& file, Bookmark& bookmark,
               const Visitor& visitor) {
  // Only Simmer's own files are sure to change by growing alone.
  const bool may_grow = is_own_record_file(file.path);
  const auto start =
      may_grow && file.bytes >= bookmark.bytes ? bookmark.position : Reader::Position{};
  bookmark.bytes = file.bytes;
  if (file.bytes > kMaxFileBytes) {
    visitor.on_unreadable(file.path, fmt::format("it is larger than {} bytes", kMaxFileBytes));
    return false;
  }
  Reader reader(handlers_for(file.path, visitor), start);
  try {
    file_system.read(file.path, start.offset,
                     [&](std::string_view chunk) { return reader.feed(chunk); });
  } catch (const std::system_error& error) {
    // Anyone may delete a file between the listing and now.
    if (!is_missing(error)) {
      visitor.on_unreadable(file.path, cause_of(error));
    }
    return false;
  }
  reader.finish(may_grow);
  bookmark.position = reader.position();
  if (!reader.refusal().empty()) {
    visitor.on_unreadable(file.path, reader.refusal());
  }
  return reader.refusal().empty();
}

bool scan(FileSystem& file_system, const fs::path& location, Bookmarks& bookmarks,
          const Visitor& visitor) {
  // Compaction moves records to files with new names, so the list is taken until it brings none.
  bool found_new_file = true;
  for (int listing = 0; listing < kMostListings && found_new_file; ++listing) {
    std::vector<FileInfo> files;
    try {
      files = file_system.list(location);
    } catch (const std::system_error& error) {
      if (!is_missing(error)) {
        visitor.on_unreadable(location, cause_of(error));
      }
      return !is_missing(error);
    }
    found_new_file = false;
    std::set<fs::path> present;
    for (const FileInfo& file : files) {
      if (file.path != location && !is_record_file(file.path)) {
        continue;
      }
      present.insert(file.path);
      const auto [entry, is_new] = bookmarks.try_emplace(file.path);
      found_new_file = found_new_file || is_new;
      if (is_new || (listing == 0 && file.bytes != entry->second.bytes)) {
        scan_file(file_system, file, entry->second, visitor);
      }
    }
    std::erase_if(bookmarks, [&](const auto& entry) { return !present.contains(entry.first); });
  }
  return true;
}

void scan_whole(FileSystem& file_system, const fs::path& location, const Visitor& visitor) {
  if (Bookmarks bookmarks; !scan(file_system, location, bookmarks, visitor)) {
    visitor.on_unreadable(location, std::generic_category().message(ENOENT));
  }
}

}  // namespace simmer::cache
