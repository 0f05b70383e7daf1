#pragma once

#include <bit>
#include <string>
#include <string_view>

namespace simmer::cache {

/// A cache may come from anywhere, and its text must not steer a terminal or forge a line. So each
/// control character is spelled out, as in "\x1b". One line of JSON stays valid with "\\u00".
inline std::string printable(std::string_view text, std::string_view escape = "\\x") {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string result;
  int followers = 0;  // that the UTF-8 character at hand still has
  for (std::size_t i = 0; i < text.size(); ++i) {
    // U+0080 to U+009F are control characters too, and so are those bytes on their own.
    const bool is_wide_control = text[i] == '\xc2' && i + 1 < text.size() &&
                                 (static_cast<unsigned char>(text[i + 1]) & 0xe0) == 0x80;
    i += is_wide_control ? 1 : 0;
    const auto byte = static_cast<unsigned char>(text[i]);
    const int ones = std::countl_one(byte);
    const bool follows = ones == 1 && followers > 0 && !is_wide_control;
    followers = follows ? followers - 1 : ones - 1;
    if (byte < 0x20 || (byte >= 0x7f && byte < 0xa0 && !follows)) {
      result += escape;
      result += {kDigits[byte / 16], kDigits[byte % 16]};
    } else {
      result += text[i];
    }
  }
  return result;
}

}  // namespace simmer::cache
