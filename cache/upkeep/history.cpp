#include "cache/upkeep/history.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "cache/format/record_json.h"

namespace simmer::cache {
namespace {

/// Implementations with their fingerprints.
using Versions = std::set<std::pair<std::string_view, std::string_view>>;
using Rejections = std::set<std::tuple<std::string_view, std::string_view, std::string_view>>;

Versions versions_in(const Record& record, const History::IsCurrent& is_wanted = {}) {
  Versions versions;
  for (const Finding& finding : record.findings) {
    if (!is_wanted || is_wanted(finding)) {
      versions.emplace(finding.implementation, finding.fingerprint);
    }
  }
  return versions;
}

/// For each of the records, which come newest first, whether it says anything that no newer does.
std::vector<bool> which_matter(const std::vector<Record>& records) {
  std::vector<bool> matters;
  std::vector<Versions> newer;
  Rejections rejections;
  for (const Record& record : records) {
    const std::size_t known = rejections.size();
    for (const Finding& finding : record.findings) {
      if (finding.verdict == Verdict::kRejected) {
        rejections.emplace(finding.implementation, finding.configuration, finding.fingerprint);
      }
    }
    Versions versions = versions_in(record);
    const auto covers = [&](const Versions& other) {
      return std::ranges::includes(other, versions);
    };
    matters.push_back(rejections.size() > known || std::ranges::none_of(newer, covers));
    newer.push_back(std::move(versions));
  }
  return matters;
}

void inherit(const Finding& rejection, Record& record) {
  bool is_listed = false;
  for (Finding& finding : record.findings) {
    if (finding.implementation != rejection.implementation) {
      continue;
    }
    if (finding.fingerprint != rejection.fingerprint) {
      return;
    }
    if (finding.configuration == rejection.configuration) {
      is_listed = true;
      if (finding.verdict != Verdict::kRejected) {
        finding.verdict = Verdict::kRejected;
        finding.reason = rejection.reason;
      }
    }
  }
  if (!is_listed) {
    record.findings.push_back({.implementation = rejection.implementation,
                               .configuration = rejection.configuration,
                               .fingerprint = rejection.fingerprint,
                               .verdict = Verdict::kRejected,
                               .reason = rejection.reason});
  }
}

Record without_rejected_winner(Record record) {
  const auto is_rejected_winner = [&](const Finding& finding) {
    return finding.verdict == Verdict::kRejected && candidate_name(finding) == record.winner;
  };
  if (std::ranges::any_of(record.findings, is_rejected_winner)) {
    record.winner = "stock";
    record.speedup = 1;
  }
  return record;
}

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

bool is_newer(const Record& record, const Record& other) {
  if (is_tuned(record) != is_tuned(other)) {
    return is_tuned(record);
  }
  if (is_preview(record) != is_preview(other)) {
    return is_preview(other);
  }
  if (record.time != other.time) {
    return record.time > other.time;
  }
  return record != other && record_to_json(record) > record_to_json(other);
}

bool has_rejection(const Record& record) {
  return std::ranges::count(record.findings, Verdict::kRejected, &Finding::verdict) > 0;
}

bool History::add(Record record) {
  // Behind an equal one, so that it is the newcomer that turns out not to matter.
  const auto place = std::ranges::upper_bound(records_, record, is_newer) - records_.begin();
  records_.insert(records_.begin() + place, std::move(record));
  if (records_.size() == 1) {
    return true;
  }
  const std::vector<bool> matters = which_matter(records_);
  for (auto i = std::ssize(records_) - 1; i > 0; --i) {
    if (!matters[i]) {
      records_.erase(records_.begin() + i);
    }
  }
  if (records_.size() > kMostRecords) {
    const auto oldest = std::find_if_not(records_.rbegin(), records_.rend() - 1, has_rejection);
    records_.erase((oldest == records_.rend() - 1 ? records_.end() : oldest.base()) - 1);
  }
  return matters[place];
}

Record History::current(const IsCurrent& is_current) const& {
  const auto fit = [&](const Record& record) { return versions_in(record, is_current).size(); };
  Record best = is_current && records_.size() > 1 ? *std::ranges::max_element(records_, {}, fit)
                                                  : records_.front();
  for (const Record& record : records_) {
    for (const Finding& finding : record.findings) {
      if (finding.verdict == Verdict::kRejected && (!is_current || is_current(finding))) {
        inherit(finding, best);
      }
    }
  }
  return without_rejected_winner(std::move(best));
}

Record History::current() && {
  return records_.size() == 1 && !has_rejection(records_.front()) ? std::move(records_.front())
                                                                  : std::as_const(*this).current();
}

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
