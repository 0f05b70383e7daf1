#pragma once

#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "references/core/case_key.h"
#include "tuner/choice/case_state.h"

namespace simmer::runtime {

struct MemoEntry {
  bool matches(const CaseKey& other) const {
    return hash == other.hash() &&
           std::equal(key.begin(), key.end(), other.words().begin(), other.words().end());
  }

  std::vector<std::int64_t> key;
  std::uint64_t hash = 0;
  std::shared_ptr<tuner::CaseState> state;
};

/// The cases of the process, at most `capacity` of them. Thread-safe, with a lock.
class SharedMemo {
 public:
  using Admit = c10::function_ref<std::shared_ptr<tuner::CaseState>()>;
  static constexpr std::size_t kCapacity = 16384;

  explicit SharedMemo(std::size_t capacity = kCapacity) : capacity_(capacity) {}

  /// A new case that finds no idle one to replace comes back retired: it lasts for one call. A
  /// recomputation `takes_retired` ones, whose choices its first run has used.
  std::shared_ptr<const MemoEntry> find_or_admit(const CaseKey& key, Admit admit,
                                                 bool takes_retired = false);

  /// The op's cases start afresh at their next calls.
  void retire(const Op& op);
  std::vector<std::shared_ptr<tuner::CaseState>> states();

 private:
  struct Seat {
    std::shared_ptr<const MemoEntry> entry;
    std::int64_t calls_at_last_look = -1;
  };

  Seat* find(const CaseKey& key);
  Seat* vacate();

  std::size_t capacity_;
  std::mutex mutex_;
  std::vector<Seat> seats_;
  std::unordered_multimap<std::uint64_t, std::size_t> seat_by_hash_;
  std::size_t hand_ = 0;
};

/// One thread's view of the shared memo: a known case is found without a lock or a shared write,
/// and stays alive for as long as this thread may be using it.
class ThreadMemo {
 public:
  /// Almost certainly the call's case, which is sure enough to pass it on.
  tuner::CaseState* guess(std::uint64_t hash) const {
    for (const Way& way : ways_[hash % kSets]) {
      if (way.hash == hash) {
        return way.state;
      }
    }
    return nullptr;
  }

  tuner::CaseState* find(const CaseKey& key) const;
  void remember(std::shared_ptr<const MemoEntry> entry);

 private:
  static constexpr std::size_t kSets = 1024;
  static constexpr std::size_t kWays = 4;

  struct Way {
    std::uint64_t hash = 0;
    tuner::CaseState* state = nullptr;
  };

  alignas(64) std::array<std::array<Way, kWays>, kSets> ways_;  // a set to a cache line
  std::array<std::array<std::shared_ptr<const MemoEntry>, kWays>, kSets> entries_;
};

}  // namespace simmer::runtime
