#include "cache/format/reader.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "cache/format/line.h"
#include "cache/format/record_json.h"

namespace simmer::cache {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kBlanks = " \t\r";
constexpr std::size_t kMaxKeptBytes = 2 * kMaxLineBytes;

struct Archive {
  std::string_view signature;
  const char* name;
};
constexpr std::array<Archive, 5> kArchives{{{"\x1f\x8b", "gzip"},
                                            {"PK\x03\x04", "zip"},
                                            {"\x28\xb5\x2f\xfd", "zstd"},
                                            {"\3757zXZ", "xz"},
                                            {"BZh", "bzip2"}}};

/// Joining files can put a byte order mark at either end of an entry.
std::string_view trimmed(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) {
    text.remove_prefix(kByteOrderMark.size());
  }
  if (text.ends_with(kByteOrderMark)) {
    text.remove_suffix(kByteOrderMark.size());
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

Reader::Reader(Handlers handlers, Position start)
    : handlers_(std::move(handlers)), position_(start), offset_(start.offset) {}

bool Reader::feed(std::string_view bytes) {
  if (offset_ == 0) {
    recognise(bytes);
  }
  if (utf16_) {
    take_text(utf16_->decode(bytes));
  } else {
    take_text(bytes);
  }
  if (refusal_.empty() && bytes_without_record_ > kMaxBytesWithoutRecord) {
    refusal_ = fmt::format("it has no record in {} bytes", kMaxBytesWithoutRecord);
  }
  return refusal_.empty();
}

void Reader::finish(bool may_grow) {
  if (refusal_.empty()) {
    take_entries(line_, may_grow);
  }
}

void Reader::recognise(std::string_view first_bytes) try {
  utf16_ = Utf16Decoder::for_file(first_bytes);
  for (const auto& [signature, name] : kArchives) {
    if (first_bytes.starts_with(signature)) {
      refusal_ = fmt::format("it is compressed with {}; unpack it first", name);
    }
  }
} catch (const std::runtime_error& error) {
  refusal_ = error.what();
}

void Reader::take_text(std::string_view text) {
  offset_ += text.size();
  while (!text.empty() && refusal_.empty()) {
    const std::size_t end = text.find('\n');
    const std::string_view part = text.substr(0, end);
    bytes_without_record_ += part.size() + 1;
    if (end == std::string_view::npos) {
      line_ += part;
      shorten_line();
      return;
    }
    take_entries(line_.empty() ? part : std::string_view(line_ += part), false);
    line_.clear();
    text.remove_prefix(end + 1);
    position_ = {offset_ - text.size(), position_.line + 1};
  }
}

void Reader::shorten_line() {
  if (line_.size() <= kMaxKeptBytes) {
    return;
  }
  if (const std::size_t last = line_.rfind(kLineStart); last != std::string::npos) {
    take_entries(std::string_view(line_).substr(0, last), false);
    line_.erase(0, last);
  }
  // What is left is too long for a record, but the start of the next one may be at its end.
  if (line_.size() > kMaxKeptBytes) {
    line_.erase(kMaxLineBytes + 1, line_.size() - kMaxLineBytes - 1 - kLineStart.size());
  }
}

// A line holds several entries when it has lost line feeds, or when files were joined.
void Reader::take_entries(std::string_view text, bool may_be_unfinished) {
  while (!text.empty()) {
    const std::string_view entry = text.substr(0, text.find(kLineStart, 1));
    text.remove_prefix(entry.size());
    take_entry(trimmed(entry), may_be_unfinished && text.empty());
  }
}

void Reader::take_entry(std::string_view entry, bool may_be_unfinished) {
  if (entry.empty()) {
    return;
  }
  try {
    if (std::optional<Record> record = decode_line(entry)) {
      handlers_.on_record(position_.line, std::move(*record));
    } else {
      handlers_.on_newer_format(position_.line, entry);
    }
    bytes_without_record_ = 0;
    foreign_lines_ = 0;
  } catch (const DamagedRecord& damage) {
    const bool is_ours = starts_like_a_record(entry);
    // Half a record at the end is normal: its writer is still at work, or was killed.
    if (!may_be_unfinished || !is_ours || entry.size() > kMaxLineBytes) {
      handlers_.on_damage(position_.line, damage.what());
    }
    if (!is_ours && ++foreign_lines_ >= kMaxForeignLinesInARow) {
      refusal_ = fmt::format("{} lines in a row are not Simmer records", kMaxForeignLinesInARow);
    }
  }
}

}  // namespace simmer::cache
