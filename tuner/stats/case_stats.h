#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "cache/record.h"
#include "tuner/choice/case_state.h"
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
  /// By launches on a GPU, where a trial has timed them.
  double host_saved_us = 0;
  double elapsed_us = 0;
};

/// Keeps count of the cases, those that the memo has dropped included, at no cost to their calls.
/// Thread-safe. Must outlive the states that it makes.
class CaseStats {
 public:
  explicit CaseStats(const Settings& settings) : settings_(settings) {}

  std::shared_ptr<CaseState> make_state(Case c, DeviceState& site, double now);
  void note_postponed(const CaseState& state, StockReason why);
  void note_rejections(const cache::Record& record);

  Totals totals(const Queue& queue) const;

 private:
  using Delay = std::optional<StockReason>;  // why a case has had no trial yet, where that is known

  void close(const CaseState& state);
  void add(const CaseState& state, Delay delay, Totals& totals) const;
  StockReason why_stock(const CaseState& state, Delay delay) const;

  const Settings& settings_;
  const double started_us_ = now_us();
  mutable std::mutex mutex_;
  std::unordered_map<const CaseState*, Delay> open_;
  Totals closed_;
};

}  // namespace simmer::tuner
