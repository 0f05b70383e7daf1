#include "runtime/job_files.h"

#include <c10/util/StringUtil.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include "cache/io/atomic_file.h"
#include "runtime/summary.h"
#include "tuner/stats/log.h"

namespace simmer::runtime {
namespace {

namespace fs = std::filesystem;

/// How long an exit waits for a file, counted from the start of a write that hangs already.
constexpr double kFilePatienceUs = 10 * tuner::kSecond;

/// These files must outlive the process, not the machine, and a sync would wait for the job's own
/// checkpoints.
cache::FileSystem& unsynced_files() {
  struct Unsynced final : cache::FileSystem {
    void sync(const fs::path& /*file*/) override {}
  };
  static auto* const files = new Unsynced;
  return *files;
}

/// False if it fails, or if the path is a link, a pipe or a device, which must stay what it is.
bool replace_whole(const fs::path& path, const std::string& text) try {
  if (const fs::file_status status = symlink_status(path);
      exists(status) && !is_regular_file(status)) {
    return false;
  }
  cache::AtomicFile file(unsynced_files(), path);
  file.add(text + '\n');
  file.publish();
  return true;
} catch (const std::exception&) {
  return false;
}

void write_last_stats(const fs::path& path, const std::string& json) {
  if (replace_whole(path, json)) {
    return;
  }
  std::ofstream file(path);
  file << json << '\n';
  file.close();
  if (!file) {
    log::warn("cannot write SIMMER_STATS to " + path.string() + ": " +
              std::generic_category().message(errno));
  }
}

}  // namespace

JobFiles::JobFiles(std::string stats_path, const fs::path& cache, Source source)
    : stats_path_(std::move(stats_path)),
      source_(std::move(source)),
      keeps_summary_(!cache.empty()),
      summaries_(unsynced_files(), cache) {
  c10::ReplaceAll(stats_path_, "%p", std::to_string(getpid()));
}

bool JobFiles::has_news(std::string& seen) const {
  if (!source_.is_job()) {
    return false;
  }
  const std::string before = std::exchange(seen, stats_json(source_.readings()));
  return seen != before;
}

void JobFiles::start() try {
  if (!stats_path_.empty()) {
    stats_file_.start(
        [this, seen = std::string()]() mutable -> PeriodicFile::Write {
          if (!has_news(seen)) {
            return nullptr;
          }
          return [this, seen] { replace_whole(stats_path_, seen); };
        },
        {});
  }
  if (keeps_summary_) {
    summary_file_.start(
        [this, seen = std::string()]() mutable {
          return keeps_summary_ && has_news(seen)
                     ? summary_write(source_.summary(), /*has_ended=*/false)
                     : nullptr;
        },
        {});
  }
} catch (const std::system_error& error) {
  log::warn("counters and summary are written only at exit, for lack of a thread: " +
            log::summary(error));
}

PeriodicFile::Write JobFiles::summary_write(std::string text, bool has_ended) {
  return [this, has_ended, text = std::move(text), readings = source_.readings()] {
    try {
      if (!saved_) {
        saved_ = cache::SavedSummary::of_this_process();
      }
      saved_->has_ended = has_ended;
      saved_->speedup = readings.measured_speedup;
      saved_->uncertainty = readings.measured_speedup_uncertainty;
      saved_->text = text;
      summaries_.save(*saved_);
    } catch (const std::exception& error) {
      // No warning, since the store gives one for a cache that cannot be written.
      log::debug("cannot save the summary: " + cache::cause_of(error));
    }
  };
}

void JobFiles::finish(const std::string& stats, const std::string& summary) {
  const bool is_job = source_.is_job();
  const auto write = [this, stats, is_job] {
    std::error_code missing;
    if (is_job || fs::last_write_time(stats_path_, missing) < loaded_) {
      write_last_stats(stats_path_, stats);
    }
  };
  if (!stats_path_.empty() && !stats_file_.finish(write, kFilePatienceUs)) {
    log::warn("cannot write SIMMER_STATS to " + stats_path_ + ": the file system gave no answer");
  }
  summary_file_.finish(
      is_job && keeps_summary_ ? summary_write(summary, /*has_ended=*/true) : nullptr,
      kFilePatienceUs);
}

}  // namespace simmer::runtime
