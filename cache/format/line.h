#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cache/record.h"

namespace simmer::cache {

inline constexpr int kFormatVersion = 1;
inline constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20;

/// Starts a line in every format version. JSON escapes quotes, so no string can contain it.
inline constexpr std::string_view kLineStart = R"({"format":)";

/// The CRC-32 of zlib and PNG, as eight lower-case hexadecimal digits.
std::string checksum(std::string_view bytes);

/// The record with its format version, its checksum and a line feed.
/// Throws DamagedRecord rather than make a line that would be refused.
std::string encode_line(const Record& record);

/// Takes a line without its ending. Returns nothing for a newer format; throws DamagedRecord.
std::optional<Record> decode_line(std::string_view line);

}  // namespace simmer::cache
