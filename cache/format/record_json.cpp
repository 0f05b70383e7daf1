#include "cache/format/record_json.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "cache/format/plain_json.h"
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

std::string dump(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

std::string without_paths(std::string text) {
  constexpr std::string_view kBefore = " \t\n\"'(=:[";
  constexpr std::string_view kAfter = " \t\n\"'),]";
  for (auto at = text.find('/'); at != std::string::npos; at = text.find('/', at + 1)) {
    const std::size_t end = std::min(text.find_first_of(kAfter, at), text.size());
    if ((at == 0 || kBefore.find(text[at - 1]) != std::string_view::npos) && end > at + 1) {
      text.replace(at, end - at, "<path>");
    }
  }
  return text;
}

/// A reason is an exception's text, and may hold any bytes. Storing it twice changes nothing more.
std::string storable(const std::string& reason) {
  if (reason.empty()) {
    return reason;
  }
  const auto text =
      without_paths(Json::parse(dump(reason.substr(0, 2 * kMaxReasonBytes))).get<std::string>());
  std::size_t size = std::min(text.size(), kMaxReasonBytes);
  while (size < text.size() && (text[size] & 0xc0) == 0x80) {
    --size;  // not within a character
  }
  return text.substr(0, size);
}

Json finding_to_json(const Finding& finding) {
  Json object = {{"implementation", finding.implementation}};
  put_text(object, "configuration", finding.configuration);
  put_text(object, "fingerprint", finding.fingerprint);
  object["verdict"] = kVerdictNames.at(static_cast<std::size_t>(finding.verdict));
  put_text(object, "reason", storable(finding.reason));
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
  const std::optional<Verdict> verdict = verdict_named(get_text(object, "verdict"));
  if (!verdict) {
    refuse_field("verdict", "timed, passed or rejected");
  }
  return *verdict;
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

Record get_record(const Json& object) {
  const Json& gpu = field(object, "gpu");
  return {.gpu = {.name = get_text(gpu, "name"),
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
}

Json parse(std::string_view text) {
  // The library's time grows with the square of the number of values in one object or array.
  constexpr std::size_t kMostEvents = 32 * kMaxFindings;
  std::size_t events = 0;
  const auto check_limits = [&](int depth, Json::parse_event_t, const Json&) {
    if (++events > kMostEvents) {
      throw DamagedRecord("it has more than " + std::to_string(kMostEvents) + " keys and values");
    }
    if (depth > kMaxNesting) {
      throw DamagedRecord("it nests deeper than " + std::to_string(kMaxNesting) + " levels");
    }
    return true;
  };
  Json object = Json::parse(text, check_limits, /*allow_exceptions=*/false);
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
  return dump(object);
}

Record record_from_json(std::string_view text) {
  std::optional<Record> plain = read_plain_record(text);
  Record record = plain ? std::move(*plain) : get_record(parse(text));
  if (record.findings.size() > kMaxFindings) {
    throw DamagedRecord("it has more than " + std::to_string(kMaxFindings) + " findings");
  }
  const auto is_winner = [&](const Finding& finding) {
    return record.winner.starts_with(finding.implementation) &&
           record.winner == candidate_name(finding);
  };
  if (is_tuned(record) ? std::ranges::none_of(record.findings, is_winner)
                       : !record.winner.empty()) {
    refuse_field("winner", "the name of one of the findings");
  }
  return record;
}

std::optional<Verdict> verdict_named(std::string_view name) {
  const auto* const found = std::ranges::find(kVerdictNames, name);
  if (found == kVerdictNames.end()) {
    return std::nullopt;
  }
  return static_cast<Verdict>(found - kVerdictNames.begin());
}

}  // namespace simmer::cache
