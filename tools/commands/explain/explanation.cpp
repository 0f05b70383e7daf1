#include "tools/commands/explain/explanation.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include <tuple>
#include <vector>

#include "cache/format/record_json.h"
#include "cache/record.h"
#include "cache/text.h"
#include "tools/cli/table.h"
#include "tuner/choice/candidate.h"
#include "tuner/history/record_status.h"
#include "tuner/stats/log.h"
#include "tuner/trial/timing.h"

namespace simmer::explain {
namespace {

using cache::Finding;
using cache::Record;
using cache::Verdict;

std::string figure(double value) { return value > 0 ? log::number(value) : "-"; }

std::string date_of(const Record& record) {
  const std::time_t seconds = record.time / 1000;
  std::tm parts{};
  return gmtime_r(&seconds, &parts) == nullptr ? "" : fmt::format("{:%F %R} UTC", parts);
}

std::string origin_of(const Record& record) {
  std::string text = record.gpu.name;
  if (record.gpu.capability == 0) {
    text += fmt::format(" with {} thread{}", record.gpu.processors,
                        record.gpu.processors == 1 ? "" : "s");
  }
  text += ", torch " + record.torch + ", " + date_of(record);
  if (record.calls_per_second > 0) {
    text += ", " + log::number(record.calls_per_second) + " calls a second";
  }
  return text;
}

std::string outcome_of(const Record& record) {
  if (cache::is_preview(record)) {
    return record.winner + " serves as the model's pick, validated but not yet timed";
  }
  return record.winner == tuner::kStock
             ? "stock stays: no valid candidate was clearly faster, both in the trial and in the "
               "job"
             : record.winner + " wins, " + log::number(record.speedup) + "x as fast as stock";
}

std::string verdict_of(const Finding& finding, const Record& record) {
  if (finding.verdict == Verdict::kRejected) {
    return "rejected: " + finding.reason;
  }
  if (cache::candidate_name(finding) == record.winner) {
    return "winner";
  }
  if (finding.implementation == tuner::kStock) {
    return cache::is_preview(record) ? "predicted to be slower" : "slower";
  }
  if (finding.verdict == Verdict::kPassed) {
    return "passed, but did not win";
  }
  return finding.device_us > 0 ? "did not win, so not validated" : "does not suit the case";
}

std::string error_of(const Finding& finding) {
  const bool has_passed =
      finding.verdict == Verdict::kPassed && finding.implementation != tuner::kStock;
  return has_passed ? log::number(finding.error_to_limit) : figure(finding.error_to_limit);
}

void print_candidates(const Record& record, std::ostream& out) {
  std::vector<Finding> findings = record.findings;
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    const double cost_us = tuner::cost_of(finding.device_us, finding.host_us);
    return std::tuple(finding.verdict == Verdict::kRejected, cost_us == 0, cost_us);
  });
  constexpr auto kRight = cli::Table::Align::kRight;
  cli::Table table({{"CANDIDATE"},
                    {"PREDICTED", kRight},
                    {"DEVICE", kRight},
                    {"HOST", kRight},
                    {"SET-UP", kRight},
                    {"ERROR/LIMIT", kRight},
                    {"VERDICT"}});
  for (const Finding& finding : findings) {
    table.add({cache::candidate_name(finding), figure(finding.predicted_us),
               figure(finding.device_us), figure(finding.host_us), figure(finding.setup_us),
               error_of(finding), verdict_of(finding, record)});
  }
  table.print(out, "    ");
}

}  // namespace

Explanation::Explanation(const Record& record, const Registry& registry,
                         std::span<const cache::Gpu> local)
    : record_(record), is_for_this_machine_(std::ranges::count(local, record.gpu) > 0) {
  // Another machine's record is judged as it would be there, so that a laptop can check a fleet's.
  const tuner::RecordStatus found =
      tuner::status_of(record, registry, local.first(is_for_this_machine_ ? local.size() : 0));
  why_ = found.why;
  if (!cache::is_tuned(record)) {
    status_ = "missing";
    if (found.kind == tuner::RecordStatus::Kind::kUntuned) {
      why_ = "a job met this case, but ended before its trial or had too little to gain from one";
    }
  } else if (!found.is_usable()) {
    status_ = found.needs_additions ? "unchecked" : "stale";
  } else {
    status_ = "current";
    why_ = found.is_final || cache::is_preview(record)
               ? ""
               : "a rival is new or has changed, so a job will tune it again";
  }
}

void Explanation::print(std::ostream& out) const {
  const auto line = [&](const std::string& text) { out << "  " << cache::printable(text) << '\n'; };
  out << cache::printable(record_.op + " " + record_.case_text) << '\n';
  line(origin_of(record_) + (is_for_this_machine_ ? "" : "; not this machine's"));
  if (!why_.empty()) {
    line(status_ + ": " + why_);
  }
  if (cache::is_tuned(record_)) {
    line(outcome_of(record_));
    print_candidates(record_, out);
  }
}

std::string Explanation::json() const {
  using Json = nlohmann::ordered_json;
  Json object = Json::parse(cache::record_to_json(record_));
  object["status"] = status_;
  object["why"] = why_;
  object["for_this_machine"] = is_for_this_machine_;
  return object.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace simmer::explain
