#include "cache/format/record_json.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>
#include <variant>

namespace simmer::cache {
namespace {

using Json = nlohmann::ordered_json;
using Findings = std::vector<Finding>;

// In the order of Verdict.
constexpr std::array<std::string_view, 3> kVerdictNames = {"timed", "passed", "rejected"};

/// A key of a JSON object, and the member that holds its value.
struct Field {
  /// The empty state is that of a key which this release does not know.
  using Member = std::variant<std::monostate, std::string*, int*, std::int64_t*, double*, Verdict*,
                              Gpu*, Findings*>;
  /// For messages, in the order of Member.
  static constexpr std::array<std::string_view, std::variant_size_v<Member>> kExpected{
      "",
      "a string",
      "a whole number in range",
      "a whole number in range",
      "a number that is not negative",
      "timed, passed or rejected",
      "an object",
      "an array of objects"};

  /// Null if the member has another type.
  template <typename T>
  T* as() const {
    return std::holds_alternative<T*>(member) ? std::get<T*>(member) : nullptr;
  }

  std::string_view name;
  Member member;
  bool is_required = false;  // the others are not written when they are empty or zero
};
using Fields = std::vector<Field>;

constexpr bool kRequired = true;

// These three are the format. Fields are written in this order.

Fields fields_of(Gpu& gpu) {
  return {{"name", &gpu.name, kRequired},
          {"capability", &gpu.capability, kRequired},
          {"processors", &gpu.processors, kRequired}};
}

Fields fields_of(Finding& finding) {
  return {{"implementation", &finding.implementation, kRequired},
          {"configuration", &finding.configuration},
          {"fingerprint", &finding.fingerprint},
          {"verdict", &finding.verdict, kRequired},
          {"reason", &finding.reason},
          {"device_us", &finding.device_us},
          {"host_us", &finding.host_us},
          {"setup_us", &finding.setup_us},
          {"predicted_us", &finding.predicted_us},
          {"error_to_limit", &finding.error_to_limit}};
}

Fields fields_of(Record& record) {
  return {{"gpu", &record.gpu, kRequired},
          {"torch", &record.torch, kRequired},
          {"op", &record.op, kRequired},
          {"case", &record.case_text, kRequired},
          {"class", &record.class_text, kRequired},
          {"time", &record.time, kRequired},
          {"calls_per_second", &record.calls_per_second},
          {"calls_per_case", &record.calls_per_case},
          {"flops", &record.flops},
          {"bytes", &record.bytes},
          {"floor_us", &record.floor_us},
          {"winner", &record.winner},
          {"speedup", &record.speedup},
          {"findings", &record.findings, kRequired}};
}

bool is_figure(double value) { return std::isfinite(value) && value > 0; }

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

/// Visits a Field::Member.
struct JsonWriter {
  static Json object(const Fields& fields) {
    Json object = Json::object();
    for (const Field& field : fields) {
      const auto* const text = field.as<std::string>();
      const auto* const figure = field.as<double>();
      const bool is_blank =
          (text != nullptr && text->empty()) || (figure != nullptr && !is_figure(*figure));
      if (field.is_required || !is_blank) {
        object[std::string(field.name)] = std::visit(JsonWriter(), field.member);
      }
    }
    return object;
  }

  Json operator()(std::monostate /*unknown*/) const { return {}; }
  Json operator()(auto* value) const { return *value; }
  Json operator()(Verdict* verdict) const {
    return kVerdictNames.at(static_cast<std::size_t>(*verdict));
  }
  Json operator()(Gpu* gpu) const { return object(fields_of(*gpu)); }
  Json operator()(Findings* findings) const {
    Json list = Json::array();
    for (Finding& finding : *findings) {
      list.push_back(object(fields_of(finding)));
    }
    return list;
  }
};

/// Fills a record from the parser's events, since building a JSON tree first would take nearly
/// three times as long. Throws DamagedRecord.
class RecordParser final : public Json::json_sax_t {
 public:
  Record parse(std::string_view text) && {
    if (!Json::sax_parse(text, this) || !is_object_) {
      throw DamagedRecord("its record is not a JSON object");
    }
    record_.findings.shrink_to_fit();
    return std::move(record_);
  }

  bool key(std::string& name) override {
    Level& object = enter_item();
    const auto field = std::ranges::find(object.fields, name, &Field::name);
    object.next = {};
    if (field != object.fields.end()) {
      object.next = *field;
      field->is_required = false;  // no longer missing
    }
    return true;
  }

  bool string(std::string& text) override {
    const Field& field = enter_item().next;
    if (auto* const member = field.as<std::string>()) {
      *member = std::string(text);  // assigning in place would reserve more than it needs
      return true;
    }
    const auto* const name = std::ranges::find(kVerdictNames, text);
    if (auto* const verdict = field.as<Verdict>();
        verdict != nullptr && name != kVerdictNames.end()) {
      *verdict = static_cast<Verdict>(name - kVerdictNames.begin());
      return true;
    }
    return skip(field);
  }

  bool number_unsigned(std::uint64_t number) override {
    const Field& field = enter_item().next;
    return store<int>(field, number) || store<std::int64_t>(field, number) ||
           store<double>(field, number) || skip(field);
  }

  bool number_integer(std::int64_t negative) override { return number_float(negative, {}); }

  bool number_float(double number, const std::string& /*text*/) override {
    const Field& field = enter_item().next;
    return (number >= 0 && store<double>(field, number)) || skip(field);
  }

  bool null() override {
    const Field& field = enter_item().next;
    const double if_left_out = field.as<double>() == &record_.speedup ? 1 : 0;
    return store<double>(field, if_left_out) || skip(field);
  }

  bool boolean(bool /*value*/) override { return skip(enter_item().next); }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool start_object(std::size_t /*size*/) override {
    const Level& outer = enter_item();
    Fields fields;
    if (levels_.size() == 1) {
      is_object_ = true;
      fields = fields_of(record_);
    } else if (auto* const gpu = outer.next.as<Gpu>()) {
      fields = fields_of(*gpu);
    } else if (outer.is_findings) {
      if (record_.findings.size() == kMaxFindings) {
        throw DamagedRecord(fmt::format("it has more than {} findings", kMaxFindings));
      }
      fields = fields_of(record_.findings.emplace_back());
    } else {
      skip(outer.next);
    }
    levels_.push_back({.fields = std::move(fields)});
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    const Level& outer = enter_item();
    const bool is_findings = outer.next.as<Findings>() != nullptr && !outer.is_findings;
    if (is_findings) {
      record_.findings.clear();  // of a repeated key, the last counts
    } else {
      skip(outer.next);
    }
    levels_.push_back({.next = outer.next, .is_findings = is_findings});
    return true;
  }

  bool end_object() override {
    for (const Field& field : levels_.back().fields) {
      if (field.is_required) {
        refuse(field);
      }
    }
    return end_array();
  }

  bool end_array() override {
    levels_.pop_back();
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

 private:
  /// An object or array that is open.
  struct Level {
    Fields fields;
    Field next;  // to which its next value belongs
    bool is_findings = false;
  };

  /// Checks the limits for one more key or value, and returns what holds it.
  Level& enter_item() {
    if (++items_ > kMaxItems) {
      throw DamagedRecord(fmt::format("it has more than {} keys and values", kMaxItems));
    }
    if (levels_.size() > kMaxNesting + 1) {
      throw DamagedRecord(fmt::format("it nests deeper than {} levels", kMaxNesting));
    }
    return levels_.back();
  }

  /// False if the field is no T, or too small for the number.
  template <typename T>
  static bool store(const Field& field, auto number) {
    T* const member = field.as<T>();
    if (member == nullptr || number > static_cast<std::common_type_t<T, decltype(number)>>(
                                          std::numeric_limits<T>::max())) {
      return false;
    }
    *member = static_cast<T>(number);
    return true;
  }

  /// For a value that no member takes, which is damage unless its key is unknown.
  static bool skip(const Field& field) {
    if (!std::holds_alternative<std::monostate>(field.member)) {
      refuse(field);
    }
    return true;
  }

  [[noreturn]] static void refuse(const Field& field) {
    throw DamagedRecord(
        fmt::format("'{}' must be {}", field.name, Field::kExpected.at(field.member.index())));
  }

  Record record_;
  std::vector<Level> levels_{1};  // the first stands around the whole text
  std::size_t items_ = 0;
  bool is_object_ = false;
};

}  // namespace

std::string record_to_json(Record record) {
  if (!is_tuned(record)) {
    record.winner.clear();
    record.speedup = 0;
  } else if (!is_figure(record.speedup)) {
    record.speedup = 1;
  }
  for (Finding& finding : record.findings) {
    finding.reason = storable(finding.reason);
  }
  return dump(JsonWriter::object(fields_of(record)));
}

Record record_from_json(std::string_view text) {
  Record record = RecordParser().parse(text);
  const auto is_winner = [&](const Finding& finding) {
    return record.winner.starts_with(finding.implementation) &&
           record.winner == candidate_name(finding);
  };
  if (is_tuned(record) ? std::ranges::none_of(record.findings, is_winner)
                       : !record.winner.empty()) {
    throw DamagedRecord("'winner' must be the name of one of the findings");
  }
  return record;
}

void round_readings(Record& record) {
  const auto round = [](auto&... readings) {
    std::array<char, 32> text{};
    const auto end_of = [&](double reading) {
      return std::to_chars(text.begin(), text.end(), reading, std::chars_format::general, 5).ptr;
    };
    (std::from_chars(text.data(), end_of(readings), readings), ...);
  };
  round(record.speedup, record.calls_per_second, record.calls_per_case, record.floor_us);
  for (Finding& finding : record.findings) {
    round(finding.device_us, finding.host_us, finding.setup_us, finding.predicted_us,
          finding.error_to_limit);
  }
}

}  // namespace simmer::cache
