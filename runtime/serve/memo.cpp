#include "runtime/serve/memo.h"

#include <algorithm>
#include <utility>

namespace simmer::runtime {

SharedMemo::Seat* SharedMemo::find(const CaseKey& key) {
  const std::uint64_t hash = key.hash();
  for (auto [it, end] = seat_by_hash_.equal_range(hash); it != end; ++it) {
    if (seats_[it->second].entry->matches(key)) {
      return &seats_[it->second];
    }
  }
  return nullptr;
}

SharedMemo::Seat* SharedMemo::vacate() {
  constexpr int kMostLooks = 8;
  if (seats_.size() < capacity_) {
    return &seats_.emplace_back();
  }
  // A clock: a case goes when it has had no call since the hand last passed it.
  for (int look = 0; look < kMostLooks; ++look) {
    const std::size_t index = std::exchange(hand_, (hand_ + 1) % seats_.size());
    Seat& seat = seats_[index];
    const std::int64_t calls = seat.entry->state->activity.calls.get();
    if (std::exchange(seat.calls_at_last_look, calls) == calls) {
      seat.entry->state->retired = true;
      auto it = seat_by_hash_.equal_range(seat.entry->hash).first;
      while (it->second != index) {
        ++it;
      }
      seat_by_hash_.erase(it);
      return &seat;
    }
  }
  return nullptr;
}

std::shared_ptr<const MemoEntry> SharedMemo::find_or_admit(const CaseKey& key, Admit admit,
                                                           bool takes_retired) {
  const auto is_live = [&](const Seat* seat) {
    return seat != nullptr && (takes_retired || !seat->entry->state->retired);
  };
  std::unique_lock lock(mutex_);
  if (const Seat* seat = find(key); is_live(seat)) {
    return seat->entry;
  }
  lock.unlock();  // admitting may wait for a compiler
  auto entry = std::make_shared<const MemoEntry>(
      MemoEntry{{key.words().begin(), key.words().end()}, key.hash(), admit()});
  lock.lock();

  Seat* seat = find(key);
  if (is_live(seat)) {
    entry->state->retired = true;
    return seat->entry;
  }
  if (seat == nullptr) {
    seat = vacate();
    if (seat == nullptr) {
      entry->state->retired = true;
      return entry;
    }
    seat_by_hash_.emplace(entry->hash, seat - seats_.data());
  }
  *seat = {entry};
  return entry;
}

void SharedMemo::retire(const Op& op) {
  for (const auto& state : states()) {
    if (state->c.op == &op) {
      state->retired = true;
    }
  }
}

std::vector<std::shared_ptr<tuner::CaseState>> SharedMemo::states() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<tuner::CaseState>> all(seats_.size());
  std::ranges::transform(seats_, all.begin(), [](const Seat& seat) { return seat.entry->state; });
  return all;
}

tuner::CaseState* ThreadMemo::find(const CaseKey& key) const {
  for (const auto& entry : entries_[key.hash() % kSets]) {
    if (entry && entry->matches(key) && !entry->state->retired.load(std::memory_order_relaxed)) {
      return entry->state.get();
    }
  }
  return nullptr;
}

void ThreadMemo::remember(std::shared_ptr<const MemoEntry> entry) {
  auto& ways = ways_[entry->hash % kSets];
  auto& entries = entries_[entry->hash % kSets];
  std::shift_right(ways.begin(), ways.end(), 1);
  std::shift_right(entries.begin(), entries.end(), 1);
  ways.front() = {entry->hash, entry->state.get()};
  entries.front() = std::move(entry);
}

}  // namespace simmer::runtime
