#include "cache/upkeep/sample.h"

#include <algorithm>
#include <functional>
#include <map>
#include <string_view>
#include <utility>

namespace simmer::cache {

std::vector<const Record*> spread_sample(const std::vector<const Record*>& records,
                                         std::size_t most) {
  // With the time at hand, ordering seldom has to fetch a record from memory.
  using Dated = std::pair<std::int64_t, const Record*>;
  const auto is_older = [](const Dated& a, const Dated& b) {
    return a.first != b.first ? a.first < b.first : a.second->case_text < b.second->case_text;
  };
  std::map<std::pair<std::string_view, std::string_view>, std::vector<Dated>> classes;
  for (const Record* record : records) {
    classes[{record->op, record->class_text}].emplace_back(record->time, record);
  }
  for (auto& [name, members] : classes) {
    std::ranges::make_heap(members, is_older);
  }
  std::vector<const Record*> sample;
  while (!classes.empty() && sample.size() < most) {
    for (auto next = classes.begin(); next != classes.end() && sample.size() < most;) {
      std::vector<Dated>& members = next->second;
      std::ranges::pop_heap(members, is_older);
      sample.push_back(members.back().second);
      members.pop_back();
      next = members.empty() ? classes.erase(next) : std::next(next);
    }
  }
  return sample;
}

}  // namespace simmer::cache
