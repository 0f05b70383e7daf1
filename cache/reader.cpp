#include "cache/reader.h"

#include <optional>
#include <utility>

#include "cache/line.h"
#include "cache/record_json.h"

namespace simmer::cache {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kBlanks = " \t\r";

// Enough for two records that lost the line feed between them; the rest of a line is dropped.
constexpr std::size_t kMaxKeptBytes = (2 * kMaxLineBytes) + 1;

std::string_view trimmed(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) {
    text.remove_prefix(kByteOrderMark.size());
  }
  const std::size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) {
    return {};
  }
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

bool starts_like_a_record(std::string_view entry) {
  return entry.starts_with(kLineStart) || kLineStart.starts_with(entry);
}

}  // namespace

Reader::Reader(Handlers handlers) : handlers_(std::move(handlers)) {}

bool Reader::feed(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t end = bytes.find('\n');
    const std::string_view part = bytes.substr(0, end);
    line_ += part.substr(0, kMaxKeptBytes - line_.size());
    bytes_without_record_ += part.size() + 1;
    if (end == std::string_view::npos) {
      break;
    }
    take_line(/*terminated=*/true);
    bytes.remove_prefix(end + 1);
  }
  if (bytes_without_record_ <= kMaxBytesWithoutRecord) {
    return true;
  }
  line_.clear();
  handlers_.on_damage(line_number_, "the file has no record in " +
                                        std::to_string(kMaxBytesWithoutRecord) + " bytes");
  return false;
}

void Reader::finish() { take_line(/*terminated=*/false); }

void Reader::take_line(bool terminated) {
  // A line holds several entries when damage took a line feed, or when files were joined.
  std::string_view rest = line_;
  while (!rest.empty()) {
    const std::string_view entry = rest.substr(0, rest.find(kLineStart, 1));
    rest.remove_prefix(entry.size());
    take_entry(trimmed(entry), /*may_be_unfinished=*/!terminated && rest.empty());
  }
  line_.clear();
  ++line_number_;
}

void Reader::take_entry(std::string_view entry, bool may_be_unfinished) {
  if (entry.empty()) {
    return;
  }
  try {
    if (std::optional<Record> record = decode_line(entry)) {
      handlers_.on_record(std::move(*record));
    } else {
      handlers_.on_newer_format();
    }
    bytes_without_record_ = 0;
  } catch (const DamagedRecord& damage) {
    // Half a record at the end is normal: its writer is still at work, or was killed.
    if (!may_be_unfinished || !starts_like_a_record(entry) || entry.size() > kMaxLineBytes) {
      handlers_.on_damage(line_number_, damage.what());
    }
  }
}

}  // namespace simmer::cache
