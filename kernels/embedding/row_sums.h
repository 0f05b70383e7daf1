#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/jit.h"

namespace simmer::kernels::embedding {

/// Adds the rows of a matrix into a table by their indices, in a fixed order and without atomics:
/// sort.cu or stock sorts the indices, and backward.cu does the rest.
struct RowSums {
  /// Every block of the counting sort reads all indices, which at some point takes longer than
  /// stock's sort.
  bool counting_pays() const;
  std::vector<KernelSource> sources() const;
  /// Both matrices are contiguous. An index out of range adds nothing. It takes all its memory
  /// before it writes the table.
  void launch(std::span<const Kernel> kernels, const at::Tensor& indices, const void* terms,
              void* table, Memory& memory) const;

  at::ScalarType dtype;
  at::ScalarType index_dtype;
  int width;  // of the packs in which both matrices are aligned
  std::int64_t tokens;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t padding_row = -1;  // gets no terms
  bool accumulates = false;       // or else the table is overwritten
  bool counts = false;            // to sort, in place of stock's sort; the bits are the same
};

}  // namespace simmer::kernels::embedding
