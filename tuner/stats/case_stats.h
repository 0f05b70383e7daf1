#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>
#include <utility>

#include "cache/record.h"
#include "tuner/schedule/queue.h"
#include "tuner/settings.h"

namespace simmer::tuner {

enum class StockReason : std::uint8_t {
  kFastest,
  kWithdrawn,
  kWaiting,
  kInterrupted,
  kNoMemory,
  kTooSmall,
  kSeldom,
  kUnsupported,
  kInexact,
  kOtherRanks,
  kCrashes,
  kFrozen,
  kForced,
  kTrouble,
};

/// What has become of all the cases of a job.
struct Totals {
  struct OfOp {
    std::int64_t calls = 0;
    std::int64_t replaced_calls = 0;
    std::map<std::string, std::int64_t> saved_ns_by_implementation;
  };
  struct OnStock {
    std::int64_t cases = 0;
    std::map<std::string, std::int64_t> calls_by_op;
  };

  std::map<std::string, OfOp> ops;
  std::map<StockReason, OnStock> on_stock;
  /// The first reason for each op and implementation.
  std::map<std::pair<std::string, std::string>, std::string> rejections;
  bool uses_gpu = false;
  double elapsed_us = 0;
};

/// Keeps count of the cases, those that the memo has dropped included, at no cost to their calls.
/// Thread-safe. Must outlive the states that it tracks.
class CaseStats {
 public:
  CaseStats(const Settings& settings, Clock clock) : settings_(settings), clock_(clock) {}

  /// The case counts for as long as it lives, and is added to the totals when it dies.
  std::shared_ptr<CaseState> track(std::unique_ptr<CaseState> state);
  void note_rejections(const cache::Record& record);

  Totals totals(const Queue& queue) const;
  /// For a case that stock serves.
  StockReason why_stock(const CaseState& state, const Queue& queue) const;

 private:
  /// What the rest of the job says about a living case.
  struct Situation {
    bool is_queued = false;
    /// The job calls it as an inexact case too.
    bool has_inexact_twin = false;
  };

  void add(const CaseState& state, Situation situation, Totals& totals) const;
  StockReason why_stock(const CaseState& state, Situation situation) const;

  const Settings& settings_;
  const Clock clock_;
  const double started_us_ = clock_.now_us();
  mutable std::mutex mutex_;
  std::unordered_set<const CaseState*> open_;
  Totals closed_;
};

}  // namespace simmer::tuner
