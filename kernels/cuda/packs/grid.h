#pragma once

#include <cstdint>
#include <limits>

#include "kernels/cuda/jit.h"
#include "kernels/cuda/packs/arguments.cuh"

namespace simmer::kernels {

/// The launcher of a kernel whose threads each work on packs of their own, as wide as the layouts
/// allow. The case has up to three inputs of up to four dimensions, with dense rows. The first
/// gives the results their shape and dtype, and the others are broadcast to it.
class PackGrid {
 public:
  /// The grid covers the first `columns` elements of each row.
  PackGrid(const Case& c, std::int64_t columns);

  bool fits() const { return count_ <= std::numeric_limits<std::int32_t>::max(); }
  /// Defines T, the first input's type; kWidth, the elements of a pack; and kThreads to a block.
  Prelude prelude() const;
  /// For a kernel that takes PackArguments, and `packs` packs in each thread.
  Program program(KernelSource source, int results = 1, std::int64_t packs = 1) const;

 private:
  static constexpr int kThreads = 256;

  const Case& case_;
  int width_;
  std::int64_t length_;
  std::int64_t count_;
};

}  // namespace simmer::kernels
