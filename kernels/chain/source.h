#pragma once

#include "kernels/cuda/compiler.h"
#include "references/chain/program.h"

namespace simmer::kernels::chains {

/// How a program's kernel divides its work, and where the parts of its argument lie. An anchor
/// divides the work in its own way.
struct Variant {
  /// Every driver takes an argument of this size.
  static constexpr std::size_t kMostBytes = 4096;

  Variant(const chain::Program& program, int unroll);

  std::size_t lane_bytes() const;
  std::size_t lane_offset(int lane) const;

  int width;
  int unroll;
  int threads = 256;
  int block_elements;
  // The lengths of the argument's arrays, none of which is empty.
  int slots;
  int shapes;
  int numbers;
  int lanes = 1;
};

/// One kernel serves a program, each of its beginnings that is longer than its head, and any choice
/// of results to store. If the head is the whole program, it serves every beginning.
KernelSource source_of(const chain::Program& program, const Variant& variant);
/// Likewise, from the anchor's own source.
KernelSource source_of(const chain::Program& program, const Variant& variant, KernelSource anchor);

}  // namespace simmer::kernels::chains
