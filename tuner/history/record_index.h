#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory_resource>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/upkeep/history.h"
#include "references/core/registry.h"
#include "tuner/history/predictor.h"

namespace simmer::tuner {

/// What a record still says once the findings of changed implementations are gone.
struct ResolvedRecord {
  std::vector<Result> results;
  Candidate winner;  // stock if the recorded one is stale
  double saving_us = 0;
  double stock_us = 0;
  bool is_stored = false;  // by an earlier run
  bool is_preview = false;
  double calls_per_case = 0;
  /// The case was a one-off, and its few calls do not repay the winner's set-up.
  bool is_spoilt_by_setup = false;

  /// Whether each of them has been considered, so that a new trial would add nothing.
  bool covers(const std::vector<const Implementation*>& implementations) const;
  bool rejects(const Candidate& candidate) const;
};

/// The tuned cases of one processor. A record is interpreted only when it is asked for, so that a
/// large cache costs little. Thread-safe.
class RecordIndex {
 public:
  /// Of the cases that this process tunes, and of those that others tune meanwhile. Its own beyond
  /// it are served, but forgotten when the memo drops them.
  static constexpr std::size_t kMostLearned = 16384;

  struct Name {
    std::string op;
    std::string case_text;
  };

  explicit RecordIndex(const Registry& registry) : registry_(registry) {}

  ResolvedRecord add(const Op& op, const cache::Record& record, bool is_stored);
  void add_stored(cache::Record record);
  /// Another process's, during the run; false if it is not taken. Only a rejection unseats a stored
  /// winner, so that a warm job's choices stay as they are.
  bool add_shared(const Op& op, const cache::Record& record);

  std::optional<ResolvedRecord> find(const Case& c) const { return find(*c.op, c.text()); }
  std::optional<ResolvedRecord> find(const Op& op, const std::string& case_text) const;
  /// The earliest time at which a record of the case would be its newest.
  std::int64_t time_after_newest(const Case& c) const;

  /// What this record alone says.
  ResolvedRecord resolve(const Op& op, const cache::Record& record) const;
  /// Whether it is about stock, or about an implementation as it is now.
  bool is_current(const Op& op, const cache::Finding& finding) const;

  /// Up to `most` cases, as cache::spread_sample orders them, and then all others with a rejection.
  std::vector<Name> sample(std::size_t most) const;

 private:
  struct Entry {
    cache::History history;
    bool is_stored = true;
    bool has_rejection = false;

    bool add(cache::Record record);
  };

  /// Null if it is gone or has changed.
  const Implementation* implementation_of(const Op& op, const cache::Finding& finding) const;
  /// Empty for a stale or malformed one.
  std::optional<Candidate> candidate_of(const Op& op, const cache::Finding& finding) const;
  ResolvedRecord resolve(const Op& op, const Entry& entry) const;

  const Registry& registry_;
  mutable std::mutex fingerprints_mutex_;
  mutable std::map<const Implementation*, std::string> fingerprints_;
  mutable std::mutex mutex_;
  /// Keeps the entries together. Strewn among the records, each step of a search misses the cache.
  std::pmr::monotonic_buffer_resource entries_;
  std::pmr::unordered_map<std::string, Entry> cases_{&entries_};
  std::size_t learned_ = 0;
  std::size_t shared_ = 0;
};

}  // namespace simmer::tuner
