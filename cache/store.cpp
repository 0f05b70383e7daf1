#include "cache/store.h"

#include <unistd.h>

#include <random>
#include <system_error>
#include <utility>

#include "cache/line.h"
#include "cache/merger.h"
#include "cache/reader.h"
#include "cache/untuned.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

constexpr const char* kExtension = ".jsonl";

// A stale handle heals; a full disk should not collect an empty file for every record.
constexpr int kMaxFailedWritesInARow = 3;

std::string random_id() {
  std::random_device source;
  return std::to_string(std::uniform_int_distribution<std::uint64_t>()(source));
}

std::string cause_of(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  return system != nullptr ? system->code().message() : error.what();
}

bool is_missing(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  return system != nullptr && system->code() == std::errc::no_such_file_or_directory;
}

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
  for (const fs::path& location : locations_.read_only) {
    load_location(location, merger);
  }
  if (!locations_.writable.empty()) {
    load_location(locations_.writable, merger);
  }
  return std::move(merger).take_records();
}

void Store::append(const Record& record) {
  if (locations_.writable.empty() || failed_writes_in_a_row_ >= kMaxFailedWritesInARow) {
    return;
  }
  try {
    const std::string line = encode_line(record);
    file_system_->append(own_file(), line);
    failed_writes_in_a_row_ = 0;
  } catch (const std::system_error& error) {
    ++failed_writes_in_a_row_;
    writer_id_.clear();  // the file may end in half a record, which must stay its last
    report(Trouble::kUnwritable, "cannot write to the cache " + locations_.writable.string() +
                                     " (" + cause_of(error) +
                                     "); set SIMMER_CACHE_DIR to a writable folder with room");
  } catch (const std::exception& error) {
    report(Trouble::kUnwritable,
           "cannot store the record of " + record.op + " in the cache: " + error.what());
  }
}

void Store::load_location(const fs::path& location, Merger& merger) {
  try {
    for (const fs::path& file : file_system_->list(location, kExtension)) {
      load_file(file, merger);
    }
  } catch (const std::exception& error) {
    // The writable folder appears with its first record.
    if (!is_missing(error) || location != locations_.writable) {
      report(Trouble::kUnreadable,
             "cannot read the cache " + location.string() + " (" + cause_of(error) + ")");
    }
  }
}

void Store::load_file(const fs::path& file, Merger& merger) {
  const auto on_record = [&](Record record) { merger.add(std::move(record)); };
  const auto on_damage = [&](std::size_t line, const std::string& cause) {
    report(Trouble::kDamaged, "skipping damaged cache records, the first at " + file.string() +
                                  ":" + std::to_string(line) + " (" + cause +
                                  "); delete the line or the file to silence this");
  };
  const auto on_newer_format = [&] {
    report(Trouble::kNewerFormat, "skipping cache records in a newer format than " +
                                      std::to_string(kFormatVersion) + ", the first in " +
                                      file.string() + "; upgrade Simmer to use them");
  };
  try {
    Reader reader({on_record, on_damage, on_newer_format});
    file_system_->read(file, [&](std::string_view chunk) { return reader.feed(chunk); });
    reader.finish();
  } catch (const std::exception& error) {
    // Anyone may delete a file between the listing and now.
    if (!is_missing(error)) {
      report(Trouble::kUnreadable,
             "cannot read the cache file " + file.string() + " (" + cause_of(error) + ")");
    }
  }
}

// Appending to a shared file is not atomic on NFS, and locks there outlive a killed owner, so each
// writer has a file to itself. The process id tells a forked child from its parent.
fs::path Store::own_file() {
  if (writer_id_.empty()) {
    writer_id_ = random_id();
  }
  return locations_.writable / (writer_id_ + "-" + std::to_string(::getpid()) + kExtension);
}

void Store::report(Trouble trouble, const std::string& message) {
  if (reported_.insert(trouble).second && on_trouble_) {
    on_trouble_(message);
  }
}

}  // namespace simmer::cache
