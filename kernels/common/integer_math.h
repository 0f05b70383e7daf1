#pragma once

#include <bit>
#include <cstdint>

namespace simmer::kernels {

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The least power of two that is not below `value`.
constexpr std::int64_t bit_ceil(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

/// For `index` below half the range of `bits` bits, index / divisor is (index + the high half of
/// index × magic) >> shift.
struct MagicDivisor {
  constexpr MagicDivisor(std::uint64_t divisor, int bits)
      : magic(static_cast<std::uint64_t>((__uint128_t{std::bit_ceil(divisor) - divisor} << bits) /
                                         divisor) +
              1),
        shift(static_cast<unsigned>(std::bit_width(divisor - 1))) {}

  std::uint64_t magic;
  unsigned shift;
};

}  // namespace simmer::kernels
