#pragma once

#include <torch/version.h>

#include <cstdint>

namespace simmer::chain {

/// In elements. Beyond it, stock goes piece by piece, and adds in another order.
inline constexpr std::int64_t kMostSpanOfRows = 1 << 29;

/// Whether a chain can add up rows of this length with stock's bits. Stock then gives each row to
/// one warp, and kernels/chain/rows.cuh follows its order. Torch 2.9 has another, which a trial in
/// 16 bits could miss.
constexpr bool can_add_rows(std::int64_t rows, std::int64_t columns) {
  return TORCH_VERSION_MINOR >= 10 && rows >= 16 && columns >= 32 && columns <= 8160 &&
         columns % 8 == 0 && rows * columns <= kMostSpanOfRows;
}

}  // namespace simmer::chain
