#pragma once

#include "kernels/cuda/compiler.h"
#include "references/chain/program.h"

namespace simmer::kernels::chains {

/// How a program's kernel divides its work, and where the parts of its argument lie.
struct Variant {
  static constexpr int kThreads = 256;
  /// Every driver takes an argument of this size.
  static constexpr std::size_t kMostBytes = 4096;

  Variant(const chain::Program& program, int unroll);

  std::int64_t tile() const { return std::int64_t{kThreads} * unroll * width; }
  std::size_t lane_bytes() const;
  std::size_t lane_offset(int lane) const;

  int width;
  int unroll;
  // The lengths of the argument's arrays, none of which is empty.
  int slots;
  int shapes;
  int numbers;
  int lanes = 1;
};

/// One kernel serves a program, each of its beginnings, and any choice of results to store.
KernelSource source_of(const chain::Program& program, const Variant& variant);

}  // namespace simmer::kernels::chains
