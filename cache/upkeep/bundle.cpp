#include "cache/upkeep/bundle.h"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "cache/format/line.h"
#include "cache/io/atomic_file.h"
#include "cache/io/file_names.h"
#include "cache/io/scan.h"
#include "cache/text.h"
#include "cache/upkeep/compaction.h"
#include "cache/upkeep/history.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

void skip(Transfer& transfer, const Place& place, const std::string& cause) {
  if (transfer.skipped++ == 0) {
    transfer.first_skipped = place.text() + ": " + cause;
  }
}

/// Throws at whatever cannot be read.
Visitor collector(Merger& merger, Transfer& transfer) {
  return {[&](const Place&, Record record) { merger.add(std::move(record)); },
          [&](const Place& place, const std::string& cause) { skip(transfer, place, cause); },
          [&](const Place& place, std::string_view) {
            skip(transfer, place, why_newer_format_is_skipped());
          },
          [](const fs::path& path, const std::string& cause) {
            throw std::runtime_error("cannot read " + path.string() + ": " + cause);
          }};
}

void collect_bundle(FileSystem& file_system, const fs::path& bundle, Merger& merger,
                    Transfer& transfer) {
  Transfer own;
  bool has_record = false;
  Visitor visitor = collector(merger, own);
  visitor.on_record = [&](const Place&, Record record) {
    has_record = true;
    merger.add(std::move(record));
  };
  scan_whole(file_system, bundle, visitor);
  if (!has_record && own.skipped > 0) {
    throw std::runtime_error(bundle.string() + " has no record that can be read (" +
                             own.first_skipped + "); `simmer cache export` makes bundles");
  }
  if (transfer.skipped == 0) {
    transfer.first_skipped = own.first_skipped;
  }
  transfer.skipped += own.skipped;
}

/// What cannot be read of the cache only makes the import repeat some records.
Merger known_records(FileSystem& file_system, const fs::path& folder) {
  Merger known;
  Transfer ignored;
  Visitor visitor = collector(known, ignored);
  visitor.on_unreadable = [](const fs::path&, const std::string&) {};
  scan_whole(file_system, folder, visitor);
  return known;
}

template <typename Lines>
void write(FileSystem& file_system, const fs::path& file, const fs::path& shown,
           const Lines& for_each_line) {
  try {
    AtomicFile output(file_system, file);
    std::uint64_t bytes = 0;
    for_each_line([&](const std::string& line) {
      if (bytes += line.size(); bytes > kMaxFileBytes) {
        throw std::runtime_error(
            fmt::format("a file may not be larger than {} bytes", kMaxFileBytes));
      }
      output.add(line);
    });
    output.publish();
  } catch (const std::exception& error) {
    throw std::runtime_error("cannot write " + shown.string() + ": " + cause_of(error));
  }
}

}  // namespace

Transfer export_bundle(FileSystem& file_system, const Locations& locations,
                       const fs::path& bundle) {
  Transfer transfer;
  Merger merger;
  const Visitor visitor = collector(merger, transfer);
  for (const fs::path& location : locations.read_only) {
    scan_whole(file_system, location, visitor);
  }
  if (Bookmarks bookmarks; !locations.writable.empty()) {
    scan(file_system, locations.writable, bookmarks, visitor);
  }
  write(file_system, bundle, bundle, [&](const auto& add) {
    for (const History& history : std::move(merger).take_histories()) {
      for (const Record& record : history.records()) {
        add(encode_line(record));
        ++transfer.records[kind_of(record)];
      }
    }
  });
  return transfer;
}

Transfer import_bundles(FileSystem& file_system, const Locations& locations,
                        std::span<const fs::path> bundles) {
  const fs::path& folder = writable_folder(locations);
  Transfer transfer;
  Merger offered;
  for (const fs::path& bundle : bundles) {
    collect_bundle(file_system, bundle, offered, transfer);
  }
  Merger known = known_records(file_system, folder);
  std::vector<std::string> lines;
  std::uint64_t bytes = 0;
  for (History& stored : std::move(offered).take_histories()) {
    const History history = std::move(stored);
    for (const Record& record : history.records()) {
      ++transfer.records[kind_of(record)];
      if (known.add(record)) {
        bytes += lines.emplace_back(encode_line(record)).size();
      }
    }
  }
  transfer.added = lines.size();
  if (lines.empty()) {
    return transfer;
  }
  if (bytes += bytes_in_use(file_system, folder); bytes > locations.limit_bytes) {
    throw std::runtime_error("the cache would take " + size_text(bytes) + ", over its limit of " +
                             size_text(locations.limit_bytes) +
                             "; run `simmer cache prune`, raise SIMMER_CACHE_LIMIT, or name the "
                             "bundle in SIMMER_CACHE_PATH");
  }
  write(file_system, new_record_file(folder), folder, [&](const auto& add) {
    for (const std::string& line : lines) {
      add(line);
    }
  });
  return transfer;
}

}  // namespace simmer::cache
