#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/record.h"
#include "references/registry.h"
#include "tuner/predictor.h"

namespace simmer::tuner {

/// What a record still says once the findings of changed implementations are gone.
struct Recollection {
  std::vector<Result> results;
  Candidate winner;  // stock if the recorded one is stale
  double saving_us = 0;
  double stock_us = 0;
  bool is_stored = false;  // by an earlier run

  /// Whether each of them has been considered, so that a new trial would add nothing.
  bool covers(const std::vector<const Implementation*>& implementations) const;
};

/// The tuned cases of one processor. Thread-safe.
class RecordBook {
 public:
  /// Cases that this process adds beyond it are served, but forgotten when the memo drops them.
  static constexpr std::size_t kMostLearned = 16384;

  explicit RecordBook(const Registry& registry) : registry_(registry) {}

  Recollection add(const Op& op, const cache::Record& record, bool is_stored);
  std::optional<Recollection> find(const Case& c) const;

 private:
  /// Empty for a stale or malformed one.
  std::optional<Candidate> candidate_of(const Op& op, const cache::Finding& finding);

  const Registry& registry_;
  mutable std::mutex mutex_;
  std::map<const Implementation*, std::string> fingerprints_;
  std::unordered_map<std::string, Recollection> cases_;
  std::size_t learned_ = 0;
};

}  // namespace simmer::tuner
