#pragma once

#include <unordered_map>
#include <vector>

#include "cache/upkeep/history.h"

namespace simmer::cache {

/// Sorts records into one history per (GPU, torch version, op, case).
class Merger {
 public:
  /// False if the record adds nothing.
  bool add(Record record);

  /// Both are ordered by key.
  std::vector<History> take_histories() &&;
  std::vector<Record> take_records() &&;

 private:
  std::vector<History> histories_;
  std::unordered_multimap<std::size_t, std::size_t> places_;  // by the hash of the key
};

}  // namespace simmer::cache
