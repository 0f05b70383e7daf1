#include "cache/merger.h"

#include <algorithm>

#include "cache/record_json.h"
#include "cache/untuned.h"

namespace simmer::cache {
namespace {

bool is_newer(const Record& record, const Record& other) {
  if (is_tuned(record) != is_tuned(other)) {
    return is_tuned(record);
  }
  if (record.time != other.time) {
    return record.time > other.time;
  }
  return record != other && record_to_json(record) > record_to_json(other);
}

/// Without timings, which would make the result depend on whose rejection came first.
Finding bare_rejection(const Finding& finding) {
  return {.implementation = finding.implementation,
          .configuration = finding.configuration,
          .fingerprint = finding.fingerprint,
          .verdict = Verdict::kRejected,
          .reason = finding.reason};
}

void apply_rejection(const Finding& rejection, Record& record) {
  const std::string name = candidate_name(rejection);
  const auto same = std::ranges::find(record.findings, name, candidate_name);
  if (same == record.findings.end()) {
    const bool outdated = std::ranges::any_of(record.findings, [&](const Finding& finding) {
      return finding.implementation == rejection.implementation &&
             finding.fingerprint != rejection.fingerprint;
    });
    if (!outdated) {
      record.findings.push_back(rejection);
    }
    return;
  }
  if (same->fingerprint != rejection.fingerprint) {
    return;
  }
  if (same->verdict != Verdict::kRejected) {
    same->verdict = Verdict::kRejected;
    same->reason = rejection.reason;
  }
  if (record.winner == name) {
    record.winner = "stock";
    record.speedup = 1;
  }
}

}  // namespace

void Merger::add(Record record) {
  const auto [entry, is_first] =
      histories_.try_emplace({record.gpu.name, record.gpu.capability, record.gpu.processors,
                              record.torch, record.op, record.case_text});
  History& history = entry->second;
  for (const Finding& finding : record.findings) {
    if (finding.verdict == Verdict::kRejected) {
      Finding& kept =
          history.rejections
              .try_emplace({candidate_name(finding), finding.fingerprint}, bare_rejection(finding))
              .first->second;
      kept.reason = std::max(kept.reason, finding.reason);
    }
  }
  if (is_first || is_newer(record, history.newest)) {
    history.newest = std::move(record);
  }
}

std::vector<Record> Merger::take_records() && {
  std::vector<Record> records;
  records.reserve(histories_.size());
  for (auto& [key, history] : histories_) {
    for (const auto& [candidate, rejection] : history.rejections) {
      apply_rejection(rejection, history.newest);
    }
    records.push_back(std::move(history.newest));
  }
  return records;
}

}  // namespace simmer::cache
