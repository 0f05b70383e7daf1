#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "cache/control/crash_log.h"
#include "tuner/choice/candidate.h"
#include "tuner/device/clock.h"
#include "tuner/device/processor.h"
#include "tuner/history/storage.h"

namespace simmer::tuner {

/// Keeps the crash log for one trial. A candidate is held to account for its whole class, since a
/// job may never bring the same case twice.
class CrashGuard {
 public:
  static constexpr const char* kReason = "quarantined: it was running when earlier jobs died";

  CrashGuard(cache::CrashLog& crash_log, const Classified& subject, const Processor& processor);

  bool is_quarantined(const Candidate& candidate);
  /// Runs `launch` under a note. Throws if the device has failed, so that no verdict is drawn from
  /// a fault that may be the job's own.
  void watch(std::span<const Candidate> candidates, Processor::Body launch);
  /// Clears all that were watched, once their trial has ended well.
  void clear();

 private:
  std::string suspect(const Candidate& candidate) const;
  void require_device();

  cache::CrashLog& crash_log_;
  const Processor& processor_;
  const Op& op_;
  std::string place_;
  std::string case_text_;
  std::set<std::string> watched_;
  std::unique_ptr<Event> event_;
};

/// Ends the crash loop of a job that a choice kills in the job's own call, where no trial sees it.
///
/// A choice's first call runs under a note in the crash log, which stays until the device has done
/// it. A later call cannot be told from the job's other work, so a command whose device keeps
/// failing for no known suspect gets one run on stock. Thread-safe.
class ServingCrashGuard {
 public:
  /// With an empty `cache` it notes nothing, and quarantines nobody.
  ServingCrashGuard(const std::filesystem::path& cache, const FileSystemFactory& make_file_system,
                    Clock clock);

  /// What the names of an implementation's suspects begin with, whatever the case.
  static std::string prefix(const Processor& processor, const Op& op, const Candidate& candidate);

  /// Reads the notes of earlier runs, which must come before any choice.
  void load();
  bool is_quarantined(const Processor& processor, const Op& op, const Candidate& candidate);
  bool keeps_run_on_stock() const { return keeps_run_on_stock_; }

  /// On the job's thread. Waits for the device only if an earlier run died with this very call
  /// open.
  void watch(const Processor& processor, const Case& c, const Candidate& candidate,
             Processor::Body launch);
  /// Closes the notes of the calls that have ended. False once none is open.
  bool collect();
  /// As the process ends. Only the first call counts.
  void conclude(bool device_has_failed, bool has_left_stock);

 private:
  struct OpenCall {
    const Processor* processor;
    std::string suspect;
    std::unique_ptr<Event> end;
    cache::CrashLog::Note note;
    bool is_suspected = false;  // then the job waits for it, so a fault is surely its own
  };

  void wait_for(const Event& event) const;
  bool close_if_ended(const OpenCall& call);
  void follow(OpenCall call);

  const bool is_enabled_;
  const Clock clock_;
  const double started_us_ = clock_.now_us();
  std::atomic<bool> has_strikes_ = false;
  std::atomic<bool> keeps_run_on_stock_ = false;

  std::mutex mutex_;
  cache::CrashLog crash_log_;
  std::vector<OpenCall> open_calls_;
  std::string command_;  // the suspect that stands for the whole run; empty until load()
  double spent_us_ = 0;
  bool has_found_the_fault_ = false;
  bool is_concluded_ = false;
};

}  // namespace simmer::tuner
