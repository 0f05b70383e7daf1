#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cache/control/crash_log.h"
#include "tuner/choice/candidate.h"
#include "tuner/device/clock.h"
#include "tuner/device/processor.h"

namespace simmer::tuner {

/// Ends the crash loop of a job that a choice kills in the job's own call, where no trial sees it.
///
/// A choice's first call runs under a note in the journal, which stays until the device has done
/// it. A later call cannot be told from the job's other work, so a command whose device keeps
/// failing for no known suspect gets one run on stock. Thread-safe.
class ServingCrashGuard {
 public:
  /// With an empty `cache` it notes nothing, and quarantines nobody.
  explicit ServingCrashGuard(const std::filesystem::path& cache);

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
  };

  bool close_if_ended(const OpenCall& call);
  void follow(OpenCall call, bool is_suspected);

  const bool is_enabled_;
  const double started_us_ = now_us();
  std::atomic<bool> has_strikes_ = false;
  std::atomic<bool> keeps_run_on_stock_ = false;

  std::mutex mutex_;
  cache::CrashLog journal_;
  std::vector<OpenCall> open_calls_;
  std::string command_;  // the suspect that stands for the whole run; empty until load()
  double spent_us_ = 0;
  bool has_blamed_a_call_ = false;
  bool is_concluded_ = false;
};

}  // namespace simmer::tuner
