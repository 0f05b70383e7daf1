#pragma once

#include <torch/version.h>

#include <cstdint>
#include <string_view>

namespace simmer::chain {

/// In elements. Beyond it, stock goes piece by piece, and adds in another order.
inline constexpr std::int64_t kMostSpanOfRows = 1 << 29;

/// Torch 2.9 adds in another order than kernels/chain/rows.cuh, which a trial in 16 bits could
/// miss.
inline constexpr bool kChainsAddRows = TORCH_VERSION_MINOR >= 10;

/// Whether this torch has the chain, or the function of a chain, that has this text.
constexpr bool exists_on_this_torch(std::string_view text) {
  return kChainsAddRows || text.find("row_") == std::string_view::npos;
}

/// Whether a chain can add up rows of this length with stock's bits. Stock then gives each row to
/// one warp, and kernels/chain/rows.cuh follows its order.
constexpr bool can_add_rows(std::int64_t rows, std::int64_t columns) {
  return kChainsAddRows && rows >= 16 && columns >= 32 && columns <= 8160 && columns % 8 == 0 &&
         rows * columns <= kMostSpanOfRows;
}

}  // namespace simmer::chain
