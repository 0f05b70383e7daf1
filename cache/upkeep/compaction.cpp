#include "cache/upkeep/compaction.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "cache/format/line.h"
#include "cache/io/atomic_file.h"
#include "cache/io/file_names.h"
#include "cache/io/scan.h"
#include "cache/upkeep/history.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;
using Files = std::vector<FileInfo>;

constexpr const char* kTurnFile = "compacting";
/// After this long, the process that left a temporary or a turn file is taken to be dead.
constexpr auto kAbandonedAfter = std::chrono::minutes(10);
/// The files of running ranks would only come back, so they do not count.
constexpr std::ptrdiff_t kMostIdleFiles = 256;
constexpr auto kIdleAfter = std::chrono::hours(1);

bool is_older(const FileInfo& file, std::chrono::seconds age) {
  return file.written + age < std::chrono::system_clock::now();
}

Files list(FileSystem& file_system, const fs::path& folder) {
  try {
    return file_system.list(folder);
  } catch (const std::system_error& error) {
    if (!is_missing(error)) {
      throw;
    }
    return {};
  }
}

Files only(Files files, bool (*is_wanted)(const fs::path&)) {
  std::erase_if(files, [&](const FileInfo& file) { return !is_wanted(file.path); });
  return files;
}

std::uint64_t bytes_of(const Files& files) {
  return std::transform_reduce(files.begin(), files.end(), std::uint64_t{0}, std::plus(),
                               [](const FileInfo& file) { return file.bytes; });
}

Files kernels_of(FileSystem& file_system, const fs::path& folder) {
  return only(list(file_system, kernel_folder(folder)), is_kernel_file);
}

/// Lines that stay or go together.
struct Lot {
  std::string lines;
  std::size_t records = 0;
  std::tuple<bool, bool, std::int64_t> worth;  // tuned, has a rejection, time
};

class Compactor {
 public:
  Compactor(FileSystem& file_system, const fs::path& folder, const CompactionRules& rules)
      : file_system_(file_system), folder_(folder), rules_(rules) {}

  Compaction run() && {
    const Files kernels = kernels_of(file_system_, folder_);
    result_.bytes_before = bytes_of(kernels);
    for (const FileInfo& file : list(file_system_, folder_)) {
      take_in(file);
    }
    std::vector<Lot> lots = make_lots();
    const auto record_bytes =
        std::transform_reduce(lots.begin(), lots.end(), std::uint64_t{0}, std::plus(),
                              [](const Lot& lot) { return lot.lines.size(); });
    // A kernel comes back by itself, but a record takes a trial.
    const std::uint64_t most = rules_.most_bytes;
    evict_kernels(kernels, std::max(most / 4, most - std::min(most, record_bytes)));
    evict_records(lots, most - result_.bytes_after);
    if (!rules_.is_dry_run) {
      write(lots);
      remove_sources();
    }
    return std::move(result_);
  }

 private:
  void take_in(FileInfo file) {
    if (is_temporary_file(file.path) && is_older(file, kAbandonedAfter) && !rules_.is_dry_run) {
      file_system_.remove(file.path);
    }
    if (is_own_record_file(file.path)) {
      result_.bytes_before += file.bytes;
      if (rules_.is_dry_run || claim(file)) {
        read(file);
      }
    } else if (is_record_file(file.path)) {
      leave(file.path, "Simmer did not name it");
    }
  }

  bool claim(FileInfo& file) {
    const fs::path claimed = new_record_file(folder_);
    try {
      file_system_.rename(file.path, claimed);
      file.path = claimed;
      return true;
    } catch (const std::system_error& error) {
      if (has_code(error, std::errc::operation_not_permitted)) {  // another user's
        leave(file.path, cause_of(error));
      } else if (!is_missing(error)) {
        throw;
      }
      return false;
    }
  }

  void read(const FileInfo& file) {
    const Visitor visitor{
        [&](const Place&, Record record) {
          ++result_.superseded;  // until make_lots() finds otherwise
          merger_.add(std::move(record));
        },
        [&](const Place&, const std::string&) { ++result_.damaged; },
        [&](const Place&, std::string_view line) { newer_lines_.emplace(line); },
        [&](const fs::path& path, const std::string& cause) { leave(path, cause); }};
    if (Bookmark bookmark; scan_file(file_system_, file, bookmark, visitor)) {
      bytes_read_[file.path] = bookmark.bytes;
    }
  }

  void leave(const fs::path& file, const std::string& why) {
    result_.left.push_back(file.string() + " (" + why + ")");
  }

  std::vector<Lot> make_lots() {
    std::vector<Lot> lots;
    for (History& stored : std::move(merger_).take_histories()) {
      const History history = std::move(stored);  // frees each as its text grows
      const Record& newest = history.records().front();
      Lot& lot = lots.emplace_back();
      lot.worth = {is_tuned(newest), std::ranges::any_of(history.records(), has_rejection),
                   newest.time};
      result_.superseded -= history.records().size();
      for (const Record& record : history.records()) {
        if (rules_.keeps(record)) {
          lot.lines += encode_line(record);
          ++lot.records;
        }
      }
    }
    // They serve a later release, which may share the folder.
    for (const std::string& line : newer_lines_) {
      lots.push_back({line + '\n', 1, {true, false, std::numeric_limits<std::int64_t>::max()}});
    }
    return lots;
  }

  void evict_kernels(Files kernels, std::uint64_t room) {
    std::ranges::stable_sort(kernels, {}, &FileInfo::used);
    std::uint64_t bytes = bytes_of(kernels);
    for (auto kernel = kernels.begin(); bytes > room; ++kernel) {
      if (!rules_.is_dry_run) {
        file_system_.remove(kernel->path);
      }
      bytes -= kernel->bytes;
      ++result_.evicted_kernels;
    }
    result_.bytes_after += bytes;
  }

  void evict_records(std::vector<Lot>& lots, std::uint64_t room) {
    std::vector<Lot*> by_worth;
    std::ranges::transform(lots, std::back_inserter(by_worth), [](Lot& lot) { return &lot; });
    std::ranges::stable_sort(by_worth, std::greater{}, &Lot::worth);
    std::uint64_t bytes = 0;
    for (Lot* lot : by_worth) {
      bytes += lot->lines.size();
      if (bytes > room) {
        result_.evicted += lot->records;
        lot->lines.clear();
      } else {
        result_.kept += lot->records;
        result_.bytes_after += lot->lines.size();
      }
    }
  }

  void write(const std::vector<Lot>& lots) {
    std::optional<AtomicFile> output;
    std::uint64_t bytes = 0;
    for (const Lot& lot : lots) {
      if (output && bytes + lot.lines.size() > kMaxFileBytes) {
        output->publish();
        output.reset();
        bytes = 0;
      }
      if (!lot.lines.empty()) {
        (output ? *output : output.emplace(file_system_, new_record_file(folder_))).add(lot.lines);
        bytes += lot.lines.size();
      }
    }
    if (output) {
      output->publish();
    }
  }

  void remove_sources() {
    // On NFS a writer may not see for a while that its file has a new name.
    for (const FileInfo& file : list(file_system_, folder_)) {
      const auto read = bytes_read_.find(file.path);
      if (read != bytes_read_.end() && file.bytes <= read->second) {
        file_system_.remove(file.path);
      }
    }
  }

  FileSystem& file_system_;
  const fs::path& folder_;
  const CompactionRules& rules_;
  Merger merger_;
  std::set<std::string> newer_lines_;
  std::map<fs::path, std::uint64_t> bytes_read_;
  Compaction result_;
};

/// Only spares a thousand ranks the same work. Nothing depends on it.
bool take_turn(FileSystem& file_system, const fs::path& folder, const Files& files) {
  const auto turn = std::ranges::find(files, folder / kTurnFile, &FileInfo::path);
  if (turn != files.end() && is_older(*turn, kAbandonedAfter)) {
    file_system.remove(turn->path);
  }
  try {
    file_system.create(folder / kTurnFile);
    return true;
  } catch (const std::system_error& error) {
    if (!has_code(error, std::errc::file_exists)) {
      throw;
    }
    return false;
  }
}

}  // namespace

Compaction compact(FileSystem& file_system, const fs::path& folder, const CompactionRules& rules) {
  return Compactor(file_system, folder, rules).run();
}

std::uint64_t bytes_in_use(FileSystem& file_system, const fs::path& folder) {
  return bytes_of(only(list(file_system, folder), is_own_record_file)) +
         bytes_of(kernels_of(file_system, folder));
}

std::optional<Compaction> compact_if_due(FileSystem& file_system, const fs::path& folder,
                                         std::uint64_t limit_bytes) {
  const Files files = list(file_system, folder);
  const Files own = only(files, is_own_record_file);
  const bool is_full = bytes_of(own) + bytes_of(kernels_of(file_system, folder)) > limit_bytes;
  const auto is_idle = [](const FileInfo& file) { return is_older(file, kIdleAfter); };
  if ((!is_full && std::ranges::count_if(own, is_idle) <= kMostIdleFiles) ||
      !take_turn(file_system, folder, files)) {
    return std::nullopt;
  }
  // With room to spare, or the next record would start it again. After a failure the turn file
  // stays, so that the others wait before they try.
  Compaction result =
      compact(file_system, folder, {.most_bytes = is_full ? limit_bytes / 4 * 3 : limit_bytes});
  file_system.remove(folder / kTurnFile);
  return result;
}

}  // namespace simmer::cache
