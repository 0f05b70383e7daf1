#include "cache/upkeep/history.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "cache/format/record_json.h"
#include "cache/untuned.h"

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

}  // namespace

bool is_newer(const Record& record, const Record& other) {
  if (is_tuned(record) != is_tuned(other)) {
    return is_tuned(record);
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

}  // namespace simmer::cache
