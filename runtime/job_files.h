#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "cache/control/summary_log.h"
#include "cache/counter_table.h"
#include "runtime/periodic_file.h"

namespace simmer::runtime {

/// What a job leaves behind however it ends: its counters in SIMMER_STATS, and its summary in the
/// cache. Thread-safe. Once it has started, it must live as long as the process.
class JobFiles {
 public:
  struct Source {
    std::function<cache::Readings()> readings;
    std::function<std::string()> summary;
    /// A launcher such as torchrun calls no op, and must not overwrite its job's files.
    std::function<bool()> is_job;
  };

  /// Either path may be empty. `%p` in the first stands for the process id.
  JobFiles(std::string stats_path, const std::filesystem::path& cache, Source source);

  /// From now on, keeps them current. Failure costs a warning.
  void start();
  /// For a rank other than the first.
  void keep_no_summary() { keeps_summary_ = false; }
  /// Writes them for the last time, with these texts.
  void finish(const std::string& stats, const std::string& summary);

 private:
  /// Whether there is a job, and its counters differ from `seen`, which they then replace.
  bool has_news(std::string& seen) const;
  PeriodicFile::Write summary_write(std::string text, bool has_ended);

  std::string stats_path_;
  const Source source_;
  const std::filesystem::file_time_type loaded_ = std::filesystem::file_time_type::clock::now();
  std::atomic<bool> keeps_summary_;
  // For the summary's thread alone.
  cache::SummaryLog summaries_;
  std::optional<cache::SavedSummary> saved_;

  PeriodicFile stats_file_;
  PeriodicFile summary_file_;
};

}  // namespace simmer::runtime
