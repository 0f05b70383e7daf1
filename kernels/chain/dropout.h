#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/common/integer_math.h"
#include "kernels/common/target.h"

namespace simmer::kernels::chains {

/// How stock's dropout spreads a tensor over its threads. A trial checks the threads, and the
/// recorder checks the offset at each call that it learns from.
struct DropoutGrid {
  DropoutGrid(const Target& gpu, std::int64_t elements)
      : threads(kBlock * std::min<std::int64_t>(ceil_div(elements, kBlock),
                                                gpu.multiprocessors * (gpu.threads / kBlock))),
        offset(round_up(ceil_div(elements, threads), 4)) {}

  static constexpr std::int64_t kBlock = 256;

  std::int64_t threads;
  /// By which it advances its generator.
  std::int64_t offset;
};

}  // namespace simmer::kernels::chains
