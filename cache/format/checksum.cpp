#include "cache/format/checksum.h"

#include <array>
#include <cstdint>

namespace simmer::cache {
namespace {

constexpr std::uint32_t kPolynomial = 0xedb88320;
constexpr std::size_t kStride = 16;

/// Table n holds the remainder of each byte when n zero bytes follow it, so that the bytes of a
/// stride can be looked up side by side.
constexpr auto kRemainders = [] {
  std::array<std::array<std::uint32_t, 256>, kStride> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) {
        remainder = (remainder >> 1) ^ ((remainder & 1) != 0 ? kPolynomial : 0);
      }
      table[byte] = remainder;
    }
  }
  return tables;
}();

}  // namespace

std::string checksum(std::string_view bytes) {
  std::uint32_t crc = ~std::uint32_t{0};
  for (; bytes.size() >= kStride; bytes.remove_prefix(kStride)) {
    std::uint32_t next = 0;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kStride; ++i) {
      const std::uint32_t carried = i < sizeof crc ? crc >> (8 * i) : 0;
      next ^= kRemainders[kStride - 1 - i][(carried ^ static_cast<std::uint8_t>(bytes[i])) & 0xff];
    }
    crc = next;
  }
  for (const char byte : bytes) {
    crc = (crc >> 8) ^ kRemainders[0][(crc ^ static_cast<std::uint8_t>(byte)) & 0xff];
  }
  std::string digits;
  for (int shift = 28; shift >= 0; shift -= 4) {
    digits += "0123456789abcdef"[(~crc >> shift) & 0xf];
  }
  return digits;
}

}  // namespace simmer::cache
