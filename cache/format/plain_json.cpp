#include "cache/format/plain_json.h"

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <iterator>

#include "cache/format/record_json.h"

namespace simmer::cache {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Whether all is printable ASCII other than a backslash. Looks at eight bytes at a time.
bool is_plain(std::string_view text) {
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  std::uint64_t flaws = 0;
  const auto inspect = [&](std::uint64_t word) {
    // A byte's top bit is set if it is above 0x7f, below a space, or a backslash.
    flaws |= word | (word - (kOnes * ' ')) | ((word ^ (kOnes * '\\')) - kOnes);
  };
  std::uint64_t word = 0;
  for (; text.size() >= sizeof word; text.remove_prefix(sizeof word)) {
    std::memcpy(&word, text.data(), sizeof word);
    inspect(word);
  }
  for (const char letter : text) {
    inspect(kOnes * static_cast<std::uint8_t>(letter));
  }
  return (flaws & (kOnes * 0x80)) == 0;
}

/// With the name's size in the type, comparing it takes no call.
template <std::size_t kSize, typename Value>
struct Field {
  Field(const char (&literal)[kSize], Value& place) : name(literal), value(place) {}

  const char* name;
  Value& value;
};

/// Each read() takes one value, and returns false if there is none that is plain.
class PlainReader {
 public:
  explicit PlainReader(std::string_view text) : rest_(text) {}

  bool read_whole(Record& record) {
    return read_object(
               7, Field{"gpu", record.gpu}, Field{"torch", record.torch}, Field{"op", record.op},
               Field{"case", record.case_text}, Field{"class", record.class_text},
               Field{"time", record.time}, Field{"findings", record.findings},
               Field{"winner", record.winner}, Field{"speedup", record.speedup},
               Field{"calls_per_second", record.calls_per_second}, Field{"flops", record.flops},
               Field{"bytes", record.bytes}, Field{"floor_us", record.floor_us}) &&
           rest_.empty();
  }

 private:
  void skip_space() {
    if (rest_.starts_with(' ')) {
      rest_.remove_prefix(1);
    }
  }

  bool take(char symbol) {
    skip_space();
    const bool is_next = rest_.starts_with(symbol);
    rest_.remove_prefix(is_next ? 1 : 0);
    return is_next;
  }

  /// With its closing quote.
  template <std::size_t kSize, typename Value>
  bool take_name(const Field<kSize, Value>& field) {
    const bool is_next = rest_.size() >= kSize && rest_[kSize - 1] == '"' &&
                         rest_.starts_with(std::string_view(field.name, kSize - 1));
    rest_.remove_prefix(is_next ? kSize : 0);
    return is_next;
  }

  /// The first `required` of the fields must be there.
  template <typename... Fields>
  bool read_object(int required, Fields... fields) {
    if (!take('{')) {
      return false;
    }
    unsigned seen = 0;
    do {
      unsigned bit = 1;
      bool is_read = false;
      const auto read_if_named = [&](auto field) {
        if (!take_name(field)) {
          bit <<= 1;
          return false;
        }
        is_read = (seen & bit) == 0 && take(':') && read(field.value);
        return true;
      };
      if (!take('"') || !(read_if_named(fields) || ...) || !is_read) {
        return false;
      }
      seen |= bit;
    } while (take(','));
    const unsigned wanted = (1U << required) - 1;
    return (seen & wanted) == wanted && take('}');
  }

  bool read(std::string_view& text) {
    const std::size_t end = take('"') ? rest_.find('"') : std::string_view::npos;
    if (end == std::string_view::npos) {
      return false;
    }
    text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return true;
  }

  bool read(std::string& text) {
    std::string_view view;
    const bool is_read = read(view);
    text = std::string(view);
    return is_read;
  }

  template <typename Number>
    requires std::integral<Number> || std::floating_point<Number>
  bool read(Number& number) {
    skip_space();
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc()) {
      return false;
    }
    const std::string_view text = rest_.substr(0, end - rest_.data());
    rest_.remove_prefix(text.size());
    // from_chars also takes "-1", "inf", "01" and "1.".
    const auto has_digit_at = [&](std::size_t i) { return i < text.size() && is_digit(text[i]); };
    const auto point = static_cast<std::size_t>(std::ranges::find(text, '.') - text.begin());
    return has_digit_at(0) && (text[0] != '0' || !has_digit_at(1)) &&
           (point == text.size() || has_digit_at(point + 1));
  }

  bool read(Verdict& verdict) {
    std::string_view name;
    const std::optional<Verdict> named = read(name) ? verdict_named(name) : std::nullopt;
    verdict = named.value_or(verdict);
    return named.has_value();
  }

  bool read(Gpu& gpu) {
    return read_object(3, Field{"name", gpu.name}, Field{"capability", gpu.capability},
                       Field{"processors", gpu.processors});
  }

  bool read(Finding& finding) {
    return read_object(
        2, Field{"implementation", finding.implementation}, Field{"verdict", finding.verdict},
        Field{"configuration", finding.configuration}, Field{"fingerprint", finding.fingerprint},
        Field{"reason", finding.reason}, Field{"device_us", finding.device_us},
        Field{"host_us", finding.host_us}, Field{"setup_us", finding.setup_us},
        Field{"predicted_us", finding.predicted_us},
        Field{"error_to_limit", finding.error_to_limit});
  }

  bool read(std::vector<Finding>& findings) {
    if (!take('[')) {
      return false;
    }
    if (take(']')) {
      return true;
    }
    findings.reserve(std::min(objects_left(), kMaxFindings));
    do {
      if (!read(findings.emplace_back())) {
        return false;
      }
    } while (take(','));
    return take(']');
  }

  std::size_t objects_left() const {
    std::size_t count = 0;
    for (auto at = rest_.find('{'); at != std::string_view::npos; at = rest_.find('{', at + 1)) {
      ++count;
    }
    return count;
  }

  std::string_view rest_;
};

}  // namespace

std::optional<Record> read_plain_record(std::string_view text) {
  Record record;
  if (is_plain(text) && PlainReader(text).read_whole(record)) {
    return record;
  }
  return std::nullopt;
}

}  // namespace simmer::cache
