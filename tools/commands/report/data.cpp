#include "tools/commands/report/data.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <unordered_map>

namespace simmer::report {
namespace {

using Json = nlohmann::json;

/// Writes each name once, however many cases share it.
class Names {
 public:
  std::size_t index_of(const std::string& name) {
    const auto [entry, is_new] = indices_.try_emplace(name, names_.size());
    if (is_new) {
      names_.push_back(name);
    }
    return entry->second;
  }
  const Json& all() const { return names_; }

 private:
  std::unordered_map<std::string, std::size_t> indices_;
  Json names_ = Json::array();
};

/// More digits would only make the file longer.
double rounded(double value) {
  constexpr double kScale = 1e4;
  return value > 1 / kScale && value < 1e9 ? std::round(value * kScale) / kScale : value;
}

std::string safe_text(const Json& json) {
  std::string text;
  for (const char letter :
       json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace)) {
    if (letter == '<') {
      text += "\\u003c";
    } else {
      text += letter;
    }
  }
  return text;
}

Json row_of(const cache::Record& record, Names& names) {
  std::map<std::string, double> best_us;
  Json rejections = Json::array();
  const cache::Finding* winner = &record.findings.front();
  for (const cache::Finding& finding : record.findings) {
    const std::string candidate = cache::candidate_name(finding);
    if (finding.verdict == cache::Verdict::kRejected) {
      rejections.push_back(
          Json::array({names.index_of(candidate), names.index_of(finding.reason)}));
      continue;
    }
    if (candidate == record.winner) {
      winner = &finding;
    }
    if (finding.device_us > 0) {
      double& best = best_us.try_emplace(finding.implementation, finding.device_us).first->second;
      best = std::min(best, finding.device_us);
    }
  }
  Json times = Json::array();
  for (const auto& [implementation, us] : best_us) {
    times.push_back(Json::array({names.index_of(implementation), rounded(us)}));
  }
  return Json::array({names.index_of(record.gpu.name), record.gpu.processors,
                      names.index_of(record.torch), names.index_of(record.op), record.case_text,
                      names.index_of(winner->implementation), rounded(winner->device_us),
                      rounded(record.calls_per_second), record.flops, record.bytes,
                      rounded(record.floor_us), std::move(times), std::move(rejections)});
}

}  // namespace

std::string page_data(const std::vector<cache::Record>& records,
                      const std::vector<cache::SavedSummary>& jobs) {
  Names names;
  std::string rows;
  for (const cache::Record& record : records) {
    if (cache::is_preview(record)) {
      continue;  // it has no times to show
    }
    rows += rows.empty() ? "\n" : ",\n";
    rows += safe_text(row_of(record, names));
  }
  Json job_rows = Json::array();
  for (const cache::SavedSummary& job : jobs) {
    job_rows.push_back({{"program", job.program},
                        {"host", job.host},
                        {"written", job.written},
                        {"speedup", job.speedup},
                        {"uncertainty", job.uncertainty},
                        {"verdict", job.text.substr(0, job.text.find('\n'))}});
  }
  return R"({"rows":[)" + rows + "],\n\"names\":" + safe_text(names.all()) +
         ",\n\"jobs\":" + safe_text(job_rows) + "}";
}

}  // namespace simmer::report
