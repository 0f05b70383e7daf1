#include "cache/text.h"

#include <fmt/format.h>

#include <bit>
#include <cerrno>
#include <stdexcept>

#include "cache/format/line.h"

namespace simmer::cache {

std::optional<Utf16Decoder> Utf16Decoder::for_file(std::string_view first_bytes) {
  if (!first_bytes.starts_with("\xfe\xff") && !first_bytes.starts_with("\xff\xfe")) {
    return std::nullopt;
  }
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw std::runtime_error("this system's iconv cannot read UTF-16; save the file as UTF-8");
  }
  return Utf16Decoder(converter);
}

std::string Utf16Decoder::decode(std::string_view bytes) {
  constexpr std::string_view kReplacement = "\ufffd";
  pending_ += bytes;
  std::string text(2 * pending_.size(), '\0');  // two bytes never become more than three
  char* in = pending_.data();
  char* out = text.data();
  std::size_t unread = pending_.size();
  std::size_t room = text.size();
  while (::iconv(converter_.get(), &in, &unread, &out, &room) != 0 && errno == EILSEQ) {
    in += sizeof(char16_t);
    unread -= sizeof(char16_t);
    out += kReplacement.copy(out, room);
    room -= kReplacement.size();
  }
  pending_.erase(0, pending_.size() - unread);
  text.resize(text.size() - room);
  return text;
}

std::string printable(std::string_view text, std::string_view escape) {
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
      result += fmt::format("{}{:02x}", escape, byte);
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string kind_of(const Record& record) {
  const char* const processor = record.gpu.capability == 0 ? "thread" : "SM";
  return fmt::format("{} ({}), torch {}", record.gpu.name,
                     count_text(record.gpu.processors, processor), record.torch);
}

std::string tally_text(const std::map<std::string, std::size_t>& counts) {
  std::string text;
  for (const auto& [name, count] : counts) {
    text += fmt::format("{:9}  {}\n", count, printable(name));
  }
  return text;
}

std::string count_text(std::size_t count, const std::string& noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string size_text(std::uint64_t bytes) {
  double value = static_cast<double>(bytes) / 1024;
  std::size_t prefix = 0;
  for (; value >= 1024 && prefix + 1 < kSizePrefixes.size(); ++prefix) {
    value /= 1024;
  }
  return fmt::format("{:.1f} {}iB", value, kSizePrefixes[prefix]);
}

std::string unusable_text(const std::filesystem::path& cache, const std::string& cause) {
  return "cannot use the cache " + cache.string() + " (" + cause +
         "); repair it, or set SIMMER_CACHE_DIR to a writable folder with room";
}

std::string why_newer_format_is_skipped() {
  return fmt::format("its format is newer than {}; upgrade Simmer", kFormatVersion);
}

}  // namespace simmer::cache
