#include "cache/store.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "cache/format/line.h"
#include "cache/io/file_names.h"
#include "cache/text.h"
#include "cache/upkeep/compaction.h"
#include "cache/upkeep/history.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

// A stale handle heals; a full disk should not collect an empty file for every record.
constexpr int kMaxFailedWritesInARow = 3;
constexpr int kMostFilesForOneRecord = 16;

// Other processes and compiled kernels fill the folder too.
constexpr auto kTimeBetweenSizeChecks = std::chrono::minutes(1);
constexpr std::uint64_t kSizeChecksPerLimit = 32;

}  // namespace

Store::Store(Locations locations, TroubleHandler on_trouble,
             std::shared_ptr<FileSystem> file_system)
    : locations_(std::move(locations)),
      on_trouble_(std::move(on_trouble)),
      file_system_(std::move(file_system)) {}

std::vector<Record> Store::load() {
  std::vector<Record> records = load_with_untuned();
  std::erase_if(records, [](const Record& record) { return !is_tuned(record); });
  return records;
}

std::vector<Record> Store::load_with_untuned() {
  Merger merger;
  Bookmarks bookmarks;
  read_all(bookmarks, [&](const fs::path&, Record record) { merger.add(std::move(record)); });
  return std::move(merger).take_records();
}

void Store::read_all(Bookmarks& bookmarks, const RecordHandler& on_record) {
  if (!locations_.complaint.empty()) {
    report(Trouble::kSetting, locations_.complaint + ". No limit applies.");
  }
  for (const fs::path& location : locations_.read_only) {
    read(location, nullptr, on_record);
  }
  if (Bookmarks unused; !locations_.frozen.empty() && locations_.read_only.empty()) {
    read(locations_.frozen, &unused, on_record);
  }
  read_news(bookmarks, on_record);
}

void Store::read_news(Bookmarks& bookmarks, const RecordHandler& on_record) {
  if (!locations_.writable.empty()) {
    read(locations_.writable, &bookmarks, on_record);
  }
}

void Store::read(const fs::path& location, Bookmarks* bookmarks, const RecordHandler& on_record) {
  const Visitor visitor{
      [&](const Place&, Record record) { on_record(location, std::move(record)); },
      [&](const Place& place, const std::string& cause) {
        if (place.file == locations_.writable) {
          report(Trouble::kUnwritable,
                 unusable_text(place.file, std::generic_category().message(ENOTDIR)));
          return;
        }
        report(Trouble::kDamaged, "skipping damaged cache records, the first at " + place.text() +
                                      " (" + cause + "); `simmer cache verify` names them all");
      },
      [&](const Place& place, std::string_view) {
        report(Trouble::kNewerFormat,
               fmt::format("skipping cache records in a newer format than {}, the first at {}; "
                           "upgrade Simmer to use them",
                           kFormatVersion, place.text()));
      },
      [&](const fs::path& path, const std::string& cause) {
        if (path == locations_.writable) {
          report(Trouble::kUnwritable, unusable_text(path, cause));
          return;
        }
        report(Trouble::kUnreadable, "cannot read the cache " + path.string() + " (" + cause + ")");
      }};
  try {
    if (bookmarks == nullptr) {
      scan_whole(*file_system_, location, visitor);
    } else {
      scan(*file_system_, location, *bookmarks, visitor);  // it appears with its first record
    }
  } catch (const std::exception& error) {
    visitor.on_unreadable(location, cause_of(error));
  }
}

void Store::append(const Record& record) {
  if (locations_.writable.empty() || failed_writes_in_a_row_ >= kMaxFailedWritesInARow) {
    return;
  }
  try {
    const std::string line = encode_line(record);
    write(line);
    failed_writes_in_a_row_ = 0;
    keep_within_limit(line.size());
  } catch (const std::system_error& error) {
    ++failed_writes_in_a_row_;
    report(Trouble::kUnwritable, unusable_text(locations_.writable, cause_of(error)));
  } catch (const std::exception& error) {
    report(Trouble::kUnwritable,
           "cannot store the record of " + record.op + " in the cache: " + error.what());
  }
}

// Appending to a shared file is not atomic on NFS, and locks there outlive a killed owner, so each
// writer has a file to itself. The process id tells a forked child from its parent.
void Store::write(const std::string& line) {
  for (int attempt = 1;; ++attempt) {
    const bool is_new = own_file_.empty() || owner_ != ::getpid();
    // After a failure the file may end in half a record, which must stay its last.
    fs::path file = std::exchange(own_file_, {});
    if (is_new) {
      file = new_record_file(locations_.writable);
      file_system_->create(file);
    }
    try {
      file_system_->append(file, line);
      own_file_ = file;
      owner_ = ::getpid();
      return;
    } catch (const std::system_error& error) {
      const bool was_compacted =
          is_missing(error) || (!is_new && has_code(error, static_cast<std::errc>(ESTALE)));
      if (!was_compacted || attempt == kMostFilesForOneRecord) {
        throw;
      }
    }
  }
}

void Store::keep_within_limit(std::size_t bytes_added) {
  const auto now = std::chrono::steady_clock::now();
  unchecked_bytes_ += bytes_added;
  if (now < next_check_ && unchecked_bytes_ < locations_.limit_bytes / kSizeChecksPerLimit) {
    return;
  }
  unchecked_bytes_ = 0;
  next_check_ = now + kTimeBetweenSizeChecks;
  const std::string cache = "the cache " + locations_.writable.string();
  try {
    const auto done = compact_if_due(*file_system_, locations_.writable, locations_.limit_bytes);
    if (done && done->evicted > 0) {
      report(Trouble::kFull, cache + " has reached its limit of " +
                                 size_text(locations_.limit_bytes) +
                                 ", so its oldest records are deleted; SIMMER_CACHE_LIMIT sets it");
    }
  } catch (const std::exception& error) {
    report(Trouble::kUnwritable, "cannot compact " + cache + " (" + cause_of(error) + ")");
  }
}

void Store::report(Trouble trouble, const std::string& message) {
  if (reported_.insert(trouble).second && on_trouble_) {
    on_trouble_(printable(message));
  }
}

}  // namespace simmer::cache
