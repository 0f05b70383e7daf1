#pragma once

#include <c10/util/SmallVector.h>

#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of an op that moves *values* out of a *table* or into it. For each value, an index picks
/// one of the table's *rows*, which are its positions along one dimension. The inputs are the
/// table, the indices and, if the op writes into the table, the values.
struct Indexing {
  enum Input : std::uint8_t { kTable, kIndices, kValues };
  enum Attribute : std::uint8_t { kDim, kAccumulates, kUnchecked };
  enum class Action : std::uint8_t { kRead, kWrite, kAdd };

  /// A dimension of the values, and how far a step along it moves in each operand.
  struct Dim {
    std::int64_t size = 1;
    std::int64_t table = 0;
    std::int64_t indices = 0;
    std::int64_t values = 0;
  };

  static constexpr int kMostDims = 4;

  explicit Indexing(const Case& c);

  /// Whether the values along the last dimension share an index, and are neighbours in the table.
  bool moves_slices() const { return dims.back().indices == 0 && dims.back().table == 1; }

  Action action;
  bool wraps;  // a negative index counts from the end
  TensorSpec table;
  TensorSpec indices;
  TensorSpec values;
  std::int64_t rows;
  std::int64_t row_stride;
  /// The table's elements before and after its indexed dimension, and the values for each such
  /// pair.
  std::int64_t outer;
  std::int64_t inner;
  std::int64_t count;
  /// Whether there are only `count` indices, because all those pairs share them.
  bool shares_indices;
  /// At least one, merged where possible.
  c10::SmallVector<Dim, kMostDims> dims;
};

}  // namespace simmer
