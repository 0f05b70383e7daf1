#include "cache/format/utf16.h"

#include <cstdint>

namespace simmer::cache {
namespace {

void append_utf8(std::string& text, std::uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int followers = 1 + static_cast<int>(code >= 0x800) + static_cast<int>(code >= 0x10000);
  text += static_cast<char>((0xff80 >> followers) | (code >> (6 * followers)));
  for (int i = followers - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
  }
}

}  // namespace

std::optional<Utf16Decoder> Utf16Decoder::for_file(std::string_view first_bytes) {
  const bool is_big_endian = first_bytes.starts_with("\xfe\xff");
  if (is_big_endian || first_bytes.starts_with("\xff\xfe")) {
    return Utf16Decoder(is_big_endian);
  }
  return std::nullopt;
}

std::string Utf16Decoder::decode(std::string_view bytes) {
  pending_ += bytes;
  const auto unit_at = [&](std::size_t at) -> std::uint32_t {
    const auto first = static_cast<std::uint8_t>(pending_[at]);
    const auto second = static_cast<std::uint8_t>(pending_[at + 1]);
    return is_big_endian_ ? (first << 8) | second : (second << 8) | first;
  };
  std::string text;
  std::size_t at = 0;
  for (; at + 2 <= pending_.size(); at += 2) {
    std::uint32_t code = unit_at(at);
    if ((code & 0xfc00) == 0xd800) {  // the first of a pair
      if (at + 4 > pending_.size()) {
        break;
      }
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10) + (unit_at(at) & 0x3ff);
    }
    append_utf8(text, code);
  }
  pending_.erase(0, at);
  return text;
}

}  // namespace simmer::cache
