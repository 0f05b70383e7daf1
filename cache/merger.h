#pragma once

#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "cache/record.h"

namespace simmer::cache {

/// Reduces records to one per (GPU, torch version, op, case), whatever their order and however
/// often each is added.
///
/// The newest record stands, but it inherits the rejections of the others: a candidate that failed
/// once on a case stays rejected until its fingerprint changes. If that candidate was the winner,
/// stock takes its place.
class Merger {
 public:
  void add(Record record);

  /// Sorted by key.
  std::vector<Record> take_records() &&;

 private:
  using Key = std::tuple<std::string, int, int, std::string, std::string, std::string>;
  using CandidateAndFingerprint = std::pair<std::string, std::string>;

  struct History {
    Record newest;
    std::map<CandidateAndFingerprint, Finding> rejections;
  };

  std::map<Key, History> histories_;
};

}  // namespace simmer::cache
