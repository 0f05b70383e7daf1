#include "tuner/history/record_index.h"

#include <algorithm>
#include <limits>
#include <set>
#include <stdexcept>
#include <utility>

#include "cache/upkeep/history.h"
#include "tuner/device/clock.h"

namespace simmer::tuner {
namespace {

std::string key_of(const std::string& op, const std::string& case_text) {
  std::string key;
  key.reserve(op.size() + 1 + case_text.size());
  return std::move(key.append(op).append(" ").append(case_text));
}

/// A file may claim any time, and these are summed as integers.
double plausible(double us) {
  constexpr double kLongestCallUs = 100 * kSecond;
  return std::clamp(us, -kLongestCallUs, kLongestCallUs);
}

}  // namespace

bool ResolvedRecord::covers(const std::vector<const Implementation*>& implementations) const {
  const auto has_result = [&](const Implementation* implementation) {
    return std::ranges::any_of(results, [&](const Result& result) {
      return result.candidate.implementation == implementation;
    });
  };
  const auto stock = std::ranges::find(results, Candidate{}, &Result::candidate);
  return stock != results.end() && stock->finding.device_us > 0 &&
         std::ranges::all_of(implementations, has_result);
}

bool ResolvedRecord::rejects(const Candidate& candidate) const {
  return std::ranges::any_of(results, [&](const Result& result) {
    return result.candidate == candidate && result.finding.verdict == cache::Verdict::kRejected;
  });
}

bool RecordIndex::Entry::add(cache::Record record) {
  has_rejection = has_rejection || cache::has_rejection(record);
  return history.add(std::move(record));
}

const Implementation* RecordIndex::implementation_of(const Op& op,
                                                     const cache::Finding& finding) const {
  const auto all = registry_.implementations(op);
  const auto found = std::ranges::find(all, finding.implementation, &Implementation::name);
  if (found == all.end()) {
    return nullptr;
  }
  const std::scoped_lock lock(fingerprints_mutex_);
  if (!fingerprints_.contains(*found)) {
    fingerprints_.emplace(*found, (*found)->fingerprint());
  }
  return fingerprints_.at(*found) == finding.fingerprint ? *found : nullptr;
}

bool RecordIndex::is_current(const Op& op, const cache::Finding& finding) const {
  return finding.implementation == kStock || implementation_of(op, finding) != nullptr;
}

std::optional<Candidate> RecordIndex::candidate_of(const Op& op,
                                                   const cache::Finding& finding) const {
  if (finding.implementation == kStock) {
    return Candidate{};
  }
  const Implementation* const implementation = implementation_of(op, finding);
  if (implementation == nullptr) {
    return std::nullopt;
  }
  try {
    return Candidate{implementation, Configuration::parse(finding.configuration)};
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

ResolvedRecord RecordIndex::resolve(const Op& op, const cache::Record& record) const {
  ResolvedRecord resolved{.is_preview = cache::is_preview(record),
                          .calls_per_case = record.calls_per_case};
  for (const cache::Finding& finding : record.findings) {
    const auto candidate = candidate_of(op, finding);
    if (!candidate) {
      continue;
    }
    resolved.results.push_back({*candidate, finding});
    if (cache::candidate_name(finding) == record.winner &&
        finding.verdict == cache::Verdict::kPassed) {
      constexpr double kMostSetupShare = 0.1;
      resolved.winner = *candidate;
      resolved.is_spoilt_by_setup =
          record.calls_per_case > 0 &&
          finding.setup_us >
              kMostSetupShare * record.calls_per_case * cost_of(finding.device_us, finding.host_us);
      resolved.stock_us = plausible(cost_of(finding.device_us, finding.host_us) * record.speedup);
      const auto stock =
          std::ranges::find(record.findings, kStock, &cache::Finding::implementation);
      if (stock != record.findings.end() && stock->device_us > 0) {
        resolved.saving_us = plausible(stock->device_us - finding.device_us);
      } else if (stock != record.findings.end() && resolved.is_preview) {
        resolved.saving_us = plausible(stock->predicted_us - finding.predicted_us);
      }
    }
  }
  return resolved;
}

ResolvedRecord RecordIndex::resolve(const Op& op, const Entry& entry) const {
  ResolvedRecord resolved = resolve(
      op, entry.history.current([&](const cache::Finding& each) { return is_current(op, each); }));
  resolved.is_stored = entry.is_stored;
  return resolved;
}

ResolvedRecord RecordIndex::add(const Op& op, const cache::Record& record, bool is_stored) {
  const std::string key = key_of(record.op, record.case_text);
  if (const std::scoped_lock lock(mutex_);
      is_stored || cases_.contains(key) || learned_++ < kMostLearned) {
    Entry& entry = cases_[key];
    entry.add(record);
    entry.is_stored = is_stored;
  }
  return resolve(op, record);
}

void RecordIndex::add_stored(cache::Record record) {
  std::string key = key_of(record.op, record.case_text);
  const std::scoped_lock lock(mutex_);
  cases_[std::move(key)].add(std::move(record));
}

bool RecordIndex::add_shared(const Op& op, const cache::Record& record) {
  const std::string key = key_of(record.op, record.case_text);
  const ResolvedRecord news = resolve(op, record);
  const std::scoped_lock lock(mutex_);
  if (const auto known = cases_.find(key); known == cases_.end()) {
    if (shared_++ >= kMostLearned) {
      return false;
    }
  } else if (known->second.is_stored) {
    const Candidate winner = resolve(op, known->second).winner;
    if (!winner.is_stock() && !news.rejects(winner)) {
      return false;
    }
  }
  Entry& entry = cases_[key];
  const bool is_taken = entry.add(record);
  entry.is_stored = entry.is_stored && !is_taken;
  return is_taken;
}

std::optional<ResolvedRecord> RecordIndex::find(const Op& op, const std::string& case_text) const {
  const std::string key = key_of(op.name(), case_text);
  const std::scoped_lock lock(mutex_);
  const auto found = cases_.find(key);
  return found == cases_.end() ? std::nullopt : std::optional(resolve(op, found->second));
}

std::int64_t RecordIndex::time_after_newest(const Case& c) const {
  const std::string key = key_of(c.op->name(), c.text());
  const std::scoped_lock lock(mutex_);
  const auto found = cases_.find(key);
  const std::int64_t newest =
      found == cases_.end() ? 0 : found->second.history.records().front().time;
  return std::min(newest, std::numeric_limits<std::int64_t>::max() - 1) + 1;
}

std::vector<RecordIndex::Name> RecordIndex::sample(std::size_t most) const {
  const std::scoped_lock lock(mutex_);
  std::vector<const cache::Record*> all;
  std::vector<const cache::Record*> rejecting;
  for (const auto& [key, entry] : cases_) {
    all.push_back(&entry.history.records().front());
    if (entry.has_rejection) {
      rejecting.push_back(all.back());
    }
  }
  std::ranges::sort(all);  // by address, which is much quicker to walk
  std::vector<const cache::Record*> chosen = cache::spread_sample(all, most);
  const std::set<const cache::Record*> taken(chosen.begin(), chosen.end());
  std::erase_if(rejecting, [&](const cache::Record* record) { return taken.contains(record); });
  std::ranges::copy(cache::spread_sample(rejecting, rejecting.size()), std::back_inserter(chosen));

  std::vector<Name> names;
  names.reserve(chosen.size());
  for (const cache::Record* record : chosen) {
    names.push_back({record->op, record->case_text});
  }
  return names;
}

}  // namespace simmer::tuner
