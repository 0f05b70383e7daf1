#include "tuner/record_book.h"

#include <algorithm>
#include <stdexcept>

#include "tuner/timing.h"

namespace simmer::tuner {

bool Recollection::covers(const std::vector<const Implementation*>& implementations) const {
  const auto has_result = [&](const Implementation* implementation) {
    return std::ranges::any_of(results, [&](const Result& result) {
      return result.candidate.implementation == implementation;
    });
  };
  const auto stock = std::ranges::find(results, Candidate{}, &Result::candidate);
  return stock != results.end() && stock->finding.device_us > 0 &&
         std::ranges::all_of(implementations, has_result);
}

std::optional<Candidate> RecordBook::candidate_of(const Op& op, const cache::Finding& finding) {
  if (finding.implementation == kStock) {
    return Candidate{};
  }
  for (const Implementation* implementation : registry_.implementations(op)) {
    if (implementation->name() != finding.implementation) {
      continue;
    }
    auto [fingerprint, is_new] = fingerprints_.try_emplace(implementation);
    if (is_new) {
      fingerprint->second = implementation->fingerprint();
    }
    try {
      if (fingerprint->second == finding.fingerprint) {
        return Candidate{implementation, Configuration::parse(finding.configuration)};
      }
    } catch (const std::invalid_argument&) {
      return std::nullopt;
    }
  }
  return std::nullopt;
}

Recollection RecordBook::add(const Op& op, const cache::Record& record, bool is_stored) {
  const std::scoped_lock lock(mutex_);
  Recollection recollection{.is_stored = is_stored};
  for (const cache::Finding& finding : record.findings) {
    const auto candidate = candidate_of(op, finding);
    if (!candidate) {
      continue;
    }
    recollection.results.push_back({*candidate, finding});
    if (cache::candidate_name(finding) == record.winner &&
        finding.verdict == cache::Verdict::kPassed) {
      recollection.winner = *candidate;
      const double winner_us = cost_of(finding.device_us, finding.host_us);
      recollection.stock_us = winner_us * record.speedup;
      const auto stock =
          std::ranges::find(record.findings, kStock, &cache::Finding::implementation);
      if (stock != record.findings.end() && stock->device_us > 0) {
        recollection.saving_us = stock->device_us - finding.device_us;
      }
    }
  }
  if (is_stored || learned_++ < kMostLearned) {
    cases_[record.op + " " + record.case_text] = recollection;
  }
  return recollection;
}

std::optional<Recollection> RecordBook::find(const Case& c) const {
  const std::string key = c.op->name() + " " + c.text();
  const std::scoped_lock lock(mutex_);
  const auto found = cases_.find(key);
  return found == cases_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace simmer::tuner
