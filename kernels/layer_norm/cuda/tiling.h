#pragma once

#include <algorithm>

#include "kernels/common/integer_math.h"
#include "references/ops/layer_norm.h"

namespace simmer::kernels {

/// How a block's threads divide its rows.
struct Tiling {
  Tiling(const LayerNorm& norm, int row_threads)
      : length(static_cast<int>(norm.columns / norm.width)),
        packs(static_cast<int>(ceil_div(length, row_threads))),
        elements(packs * norm.width),
        threads(std::max(row_threads, norm.backward ? 256 : 128)),
        rows_per_block(threads / row_threads) {}

  /// Backward: as many as leave each thread the registers for its data and its sums.
  int blocks_per_multiprocessor() const {
    constexpr int kRegisters = 1 << 16;
    return std::clamp(kRegisters / (threads * ((4 * elements) + 32)), 1, 4);
  }

  int length;  // of a row, in packs
  int packs;   // of a thread
  int elements;
  int threads;
  int rows_per_block;
};

}  // namespace simmer::kernels
