#pragma once

#include <string>

#include "kernels/cuda/prelude.h"
#include "references/ops/pooling.h"

namespace simmer::kernels::pooling {

inline constexpr int kThreads = 256;

/// Defines kThreads, and the window's kSize, kStride and kPad, each Down and Across.
inline Prelude window_prelude(const Case& c) {
  Prelude prelude;
  prelude.constant("kThreads", kThreads);
  for (const int side : {0, 1}) {
    const std::string direction = side == 0 ? "Down" : "Across";
    prelude.constant("kSize" + direction, c.attributes[Pooling::kSize + side])
        .constant("kStride" + direction, c.attributes[Pooling::kStride + side])
        .constant("kPad" + direction, c.attributes[Pooling::kPad + side]);
  }
  return prelude;
}

}  // namespace simmer::kernels::pooling
