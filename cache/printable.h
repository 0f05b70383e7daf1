#pragma once

#include <string>
#include <string_view>

namespace simmer::cache {

/// A cache may come from anywhere, and its text must not steer a terminal or forge a line. So each
/// control character is spelled out, as in "\x1b".
inline std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    // U+0080 to U+009F are control characters too.
    const bool is_wide_control = text[i] == '\xc2' && i + 1 < text.size() &&
                                 (static_cast<unsigned char>(text[i + 1]) & 0xe0) == 0x80;
    i += is_wide_control ? 1 : 0;
    const auto byte = static_cast<unsigned char>(text[i]);
    if (is_wide_control || byte < 0x20 || byte == 0x7f) {
      result += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
    } else {
      result += text[i];
    }
  }
  return result;
}

}  // namespace simmer::cache
