#include "cache/upkeep/merger.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>

namespace simmer::cache {
namespace {

auto key_of(const Record& record) {
  return std::tie(record.gpu.name, record.gpu.capability, record.gpu.processors, record.torch,
                  record.op, record.case_text);
}

auto history_key(const History& history) { return key_of(history.records().front()); }

std::size_t hash_of_key(const Record& record) {
  constexpr std::size_t kMixer = 0x100000001b3;
  std::size_t hash = 0;
  std::apply(
      [&]<typename... Parts>(const Parts&... parts) {
        ((hash = (hash ^ std::hash<Parts>()(parts)) * kMixer), ...);
      },
      key_of(record));
  return hash;
}

}  // namespace

bool Merger::add(Record record) {
  const std::size_t hash = hash_of_key(record);
  for (auto [place, end] = places_.equal_range(hash); place != end; ++place) {
    if (History& history = histories_[place->second]; history_key(history) == key_of(record)) {
      return history.add(std::move(record));
    }
  }
  History history;
  history.add(std::move(record));
  histories_.push_back(std::move(history));
  places_.emplace(hash, histories_.size() - 1);
  return true;
}

std::vector<History> Merger::take_histories() && {
  places_.clear();
  // A bundle is in order already.
  if (!std::ranges::is_sorted(histories_, {}, history_key)) {
    std::ranges::sort(histories_, {}, history_key);
  }
  return std::move(histories_);
}

std::vector<Record> Merger::take_records() && {
  std::vector<Record> records;
  records.reserve(histories_.size());
  for (History& history : std::move(*this).take_histories()) {
    records.push_back(std::exchange(history, {}).current());
  }
  return records;
}

}  // namespace simmer::cache
