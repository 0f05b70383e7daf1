#pragma once

#include <iconv.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cache/record.h"

/// Text on its way in from users' files, and on its way out in messages.
namespace simmer::cache {

/// Turns UTF-16, which Windows shells and editors may save, back into UTF-8.
class Utf16Decoder {
 public:
  /// Nothing unless the file starts with UTF-16's byte order mark. Throws std::runtime_error if the
  /// C library is installed without its converters.
  static std::optional<Utf16Decoder> for_file(std::string_view first_bytes);

  /// Takes the next bytes, cut anywhere. What is no character becomes U+FFFD.
  std::string decode(std::string_view bytes);

 private:
  explicit Utf16Decoder(iconv_t converter) : converter_(converter, ::iconv_close) {}

  std::shared_ptr<void> converter_;
  std::string pending_;
};

/// A cache may come from anywhere, and its text must not steer a terminal or forge a line. So each
/// control character is spelled out, as in "\x1b". One line of JSON stays valid with "\\u00".
std::string printable(std::string_view text, std::string_view escape = "\\x");

/// For example "NVIDIA H200 (132 SMs), torch 2.11.0".
std::string kind_of(const Record& record);

/// One indented line for each, with its count.
std::string tally_text(const std::map<std::string, std::size_t>& counts);

/// "1 record", "2 records".
std::string count_text(std::size_t count, const std::string& noun = "record");

inline constexpr std::string_view kSizePrefixes = "KMGT";

/// For example "1.5 MiB".
std::string size_text(std::uint64_t bytes);

/// Whoever fails to reach the writable folder says just this, so that the user is warned once.
std::string unusable_text(const std::filesystem::path& cache, const std::string& cause);

std::string why_newer_format_is_skipped();

}  // namespace simmer::cache
