#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "cache/control/crash_log.h"
#include "tuner/choice/candidate.h"
#include "tuner/history/cost_query.h"

namespace simmer::tuner {

/// Keeps the journal for one trial. A candidate is held to account for its whole class, since a job
/// may never bring the same case twice.
class CrashGuard {
 public:
  static constexpr const char* kReason = "quarantined: it was running when earlier jobs died";

  /// `in_files` is raised while the journal is used, which a file system can make hang.
  CrashGuard(cache::CrashLog& journal, std::atomic<bool>& in_files, const Classified& subject,
             const Processor& processor);

  bool is_quarantined(const Candidate& candidate);
  /// Runs `launch` under a note. Throws if the device has failed, so that no verdict is drawn from
  /// a fault that may be the job's own.
  void watch(std::span<const Candidate> candidates, Processor::Body launch);
  /// Clears all that were watched, once their trial has ended well.
  void acquit();

 private:
  std::string suspect(const Candidate& candidate) const;
  void require_device();

  cache::CrashLog& journal_;
  std::atomic<bool>& in_files_;
  const Processor& processor_;
  const Op& op_;
  std::string place_;
  std::string case_text_;
  std::set<std::string> watched_;
  std::unique_ptr<Event> marker_;
};

}  // namespace simmer::tuner
