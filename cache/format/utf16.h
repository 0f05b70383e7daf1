#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace simmer::cache {

/// Turns UTF-16, which Windows shells and editors may save, back into UTF-8.
class Utf16Decoder {
 public:
  /// Nothing unless the file starts with UTF-16's byte order mark.
  static std::optional<Utf16Decoder> for_file(std::string_view first_bytes);

  /// Takes the next bytes, cut anywhere.
  std::string decode(std::string_view bytes);

 private:
  explicit Utf16Decoder(bool is_big_endian) : is_big_endian_(is_big_endian) {}

  bool is_big_endian_;
  std::string pending_;
};

}  // namespace simmer::cache
