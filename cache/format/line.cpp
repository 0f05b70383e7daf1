#include "cache/format/line.h"

#include <fmt/format.h>

#include <charconv>

#include "cache/format/record_json.h"

// From zlib. Every Linux has the library, but <zlib.h> would be one more package to install.
extern "C" unsigned long crc32_z(unsigned long crc, const unsigned char* bytes, std::size_t size);

namespace simmer::cache {
namespace {

constexpr std::string_view kRecordKey = R"("record":)";

// The frame has a fixed spelling, so the checksum covers the record's bytes as they are stored and
// can be checked before any of them is parsed.
std::string frame_head(std::string_view record_json) {
  return fmt::format(R"({}{},"crc32":"{}",{})", kLineStart, kFormatVersion, checksum(record_json),
                     kRecordKey);
}

int format_version(std::string_view line) {
  int version = 0;
  if (line.starts_with(kLineStart)) {
    std::from_chars(line.data() + kLineStart.size(), line.data() + line.size(), version);
  }
  return version;
}

}  // namespace

std::string checksum(std::string_view bytes) {
  const auto* const first = reinterpret_cast<const unsigned char*>(bytes.data());
  return fmt::format("{:08x}", crc32_z(0, first, bytes.size()));
}

std::string encode_line(const Record& record) {
  const std::string json = record_to_json(record);
  std::string line = frame_head(json) + json + '}';
  decode_line(line);  // throws what every reader would
  line += '\n';
  return line;
}

std::optional<Record> decode_line(std::string_view line) {
  const int version = format_version(line);
  if (version > kFormatVersion) {
    return std::nullopt;
  }
  if (line.size() > kMaxLineBytes) {
    throw DamagedRecord(fmt::format("it is longer than {} bytes", kMaxLineBytes));
  }
  if (version < 1) {
    throw DamagedRecord("it is not a Simmer record");
  }
  const std::size_t key = line.find(kRecordKey);
  if (key == std::string_view::npos || !line.ends_with('}')) {
    throw DamagedRecord("it is cut short");
  }
  const std::size_t start = key + kRecordKey.size();
  const std::string_view json = line.substr(start, line.size() - start - 1);
  if (line.substr(0, start) != frame_head(json)) {
    throw DamagedRecord("its checksum does not match");
  }
  return record_from_json(json);
}

}  // namespace simmer::cache
