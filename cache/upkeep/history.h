#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "cache/record.h"

/// Which records count, where a case has several or a cache has too many.
namespace simmer::cache {

/// A total order, in which every tuned record comes before every untuned one.
bool is_newer(const Record& record, const Record& other);

bool has_rejection(const Record& record);

/// The records of one (GPU, torch version, op, case) that still matter.
///
/// A record is dropped once a newer one has tried all its implementations, with the same
/// fingerprints, and newer ones repeat all its rejections. None is ever altered, so the result is
/// the same in any order, with any repetition, and whichever part has been merged before.
class History {
 public:
  /// Whether the finding's implementation still has that fingerprint in the caller's build.
  using IsCurrent = std::function<bool(const Finding&)>;

  /// Beyond this the oldest go, those with rejections last. A build needs one or two.
  static constexpr std::size_t kMostRecords = 64;

  /// False if the record adds nothing.
  bool add(Record record);

  /// Newest first.
  const std::vector<Record>& records() const { return records_; }

  /// The record that counts: the newest of those that know most of the current implementations.
  /// It inherits the rejections of the others, and if its winner is among them, stock wins.
  /// There must be a record.
  Record current(const IsCurrent& is_current = {}) const&;
  Record current() &&;

 private:
  std::vector<Record> records_;
};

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

/// At most `most` of one GPU's and torch's records, spread over their classes: the newest of each
/// class, then the second newest of each, and so on. The order given does not matter.
std::vector<const Record*> spread_sample(const std::vector<const Record*>& records,
                                         std::size_t most);

}  // namespace simmer::cache
