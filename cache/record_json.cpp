#include "cache/record_json.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "cache/untuned.h"

namespace simmer::cache {
namespace {

using Json = nlohmann::ordered_json;

// In the order of Verdict.
constexpr std::array<std::string_view, 3> kVerdictNames = {"timed", "passed", "rejected"};

void put_text(Json& object, const char* name, const std::string& text) {
  if (!text.empty()) {
    object[name] = text;
  }
}

bool is_figure(double value) { return std::isfinite(value) && value > 0; }

void put_figure(Json& object, const char* name, double figure) {
  if (is_figure(figure)) {
    object[name] = figure;
  }
}

Json finding_to_json(const Finding& finding) {
  Json object = {{"implementation", finding.implementation}};
  put_text(object, "configuration", finding.configuration);
  put_text(object, "fingerprint", finding.fingerprint);
  object["verdict"] = kVerdictNames.at(static_cast<std::size_t>(finding.verdict));
  put_text(object, "reason", finding.reason.substr(0, kMaxReasonBytes));
  put_figure(object, "device_us", finding.device_us);
  put_figure(object, "host_us", finding.host_us);
  put_figure(object, "setup_us", finding.setup_us);
  put_figure(object, "predicted_us", finding.predicted_us);
  put_figure(object, "error_to_limit", finding.error_to_limit);
  return object;
}

[[noreturn]] void refuse_field(const char* name, const char* expected) {
  throw DamagedRecord(std::string("'") + name + "' must be " + expected);
}

/// Null when it is missing.
const Json& field(const Json& object, const char* name) {
  static const Json missing;
  const auto found = object.find(name);
  return found == object.end() ? missing : *found;
}

std::string get_text(const Json& object, const char* name) {
  const Json& value = field(object, name);
  if (!value.is_string()) {
    refuse_field(name, "a string");
  }
  return value.get<std::string>();
}

std::string get_text_or_empty(const Json& object, const char* name) {
  return object.contains(name) ? get_text(object, name) : std::string();
}

template <typename Integer>
Integer get_count(const Json& object, const char* name) {
  constexpr auto kLimit = static_cast<std::uint64_t>(std::numeric_limits<Integer>::max());
  const Json& value = field(object, name);
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > kLimit) {
    refuse_field(name, "a whole number in range");
  }
  return value.get<Integer>();
}

double get_figure(const Json& object, const char* name, double fallback) {
  const Json& value = field(object, name);
  if (value.is_null()) {
    return fallback;
  }
  if (!value.is_number() || value.get<double>() < 0) {
    refuse_field(name, "a number that is not negative");
  }
  return value.get<double>();
}

Verdict get_verdict(const Json& object) {
  const auto index = static_cast<std::size_t>(
      std::ranges::find(kVerdictNames, get_text(object, "verdict")) - kVerdictNames.begin());
  if (index == kVerdictNames.size()) {
    refuse_field("verdict", "timed, passed or rejected");
  }
  return static_cast<Verdict>(index);
}

std::vector<Finding> get_findings(const Json& object) {
  const Json& list = field(object, "findings");
  if (!list.is_array()) {
    refuse_field("findings", "an array");
  }
  std::vector<Finding> findings;
  findings.reserve(list.size());
  for (const Json& item : list) {
    findings.push_back({.implementation = get_text(item, "implementation"),
                        .configuration = get_text_or_empty(item, "configuration"),
                        .fingerprint = get_text_or_empty(item, "fingerprint"),
                        .verdict = get_verdict(item),
                        .reason = get_text_or_empty(item, "reason"),
                        .device_us = get_figure(item, "device_us", 0),
                        .host_us = get_figure(item, "host_us", 0),
                        .setup_us = get_figure(item, "setup_us", 0),
                        .predicted_us = get_figure(item, "predicted_us", 0),
                        .error_to_limit = get_figure(item, "error_to_limit", 0)});
  }
  return findings;
}

Json parse(std::string_view text) {
  const auto limit_nesting = [](int depth, Json::parse_event_t, const Json&) {
    if (depth > kMaxNesting) {
      throw DamagedRecord("it nests deeper than " + std::to_string(kMaxNesting) + " levels");
    }
    return true;
  };
  Json object = Json::parse(text, limit_nesting, /*allow_exceptions=*/false);
  if (!object.is_object()) {
    throw DamagedRecord("its record is not a JSON object");
  }
  return object;
}

}  // namespace

std::string record_to_json(const Record& record) {
  Json object = {{"gpu",
                  {{"name", record.gpu.name},
                   {"capability", record.gpu.capability},
                   {"processors", record.gpu.processors}}},
                 {"torch", record.torch},
                 {"op", record.op},
                 {"case", record.case_text},
                 {"class", record.class_text},
                 {"time", record.time}};
  put_figure(object, "calls_per_second", record.calls_per_second);
  put_figure(object, "flops", record.flops);
  put_figure(object, "bytes", record.bytes);
  put_figure(object, "floor_us", record.floor_us);
  if (is_tuned(record)) {
    object["winner"] = record.winner;
    object["speedup"] = is_figure(record.speedup) ? record.speedup : 1.0;
  }
  Json& findings = object["findings"] = Json::array();
  for (const Finding& finding : record.findings) {
    findings.push_back(finding_to_json(finding));
  }
  // A reason is an exception's text, and may hold any bytes.
  return object.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

Record record_from_json(std::string_view text) {
  const Json object = parse(text);
  const Json& gpu = field(object, "gpu");
  Record record{.gpu = {.name = get_text(gpu, "name"),
                        .capability = get_count<int>(gpu, "capability"),
                        .processors = get_count<int>(gpu, "processors")},
                .torch = get_text(object, "torch"),
                .op = get_text(object, "op"),
                .case_text = get_text(object, "case"),
                .class_text = get_text(object, "class"),
                .findings = get_findings(object),
                .winner = get_text_or_empty(object, "winner"),
                .speedup = get_figure(object, "speedup", 1),
                .time = get_count<std::int64_t>(object, "time"),
                .calls_per_second = get_figure(object, "calls_per_second", 0),
                .flops = get_figure(object, "flops", 0),
                .bytes = get_figure(object, "bytes", 0),
                .floor_us = get_figure(object, "floor_us", 0)};
  if (is_tuned(record) ? std::ranges::count(record.findings, record.winner, candidate_name) == 0
                       : !record.winner.empty()) {
    refuse_field("winner", "the name of one of the findings");
  }
  return record;
}

}  // namespace simmer::cache
