#pragma once

#include <optional>
#include <vector>

#include "kernels/cuda/jit.h"
#include "references/ops/layer_norm.h"

namespace simmer::kernels {

/// How a block's threads divide the rows of a layer or RMS norm; row.cuh is the device's side of
/// it.
struct NormTiling {
  /// The choices of how many threads share a row, the most promising first. Empty if it is too
  /// wide.
  static std::vector<int> choices(const LayerNorm& norm);
  /// Empty unless the configuration's `threads` is one of those.
  static std::optional<NormTiling> of(const LayerNorm& norm, const Configuration& configuration);

  NormTiling(const LayerNorm& norm, int row_threads);

  Prelude prelude(const LayerNorm& norm) const;
  /// Backward: as many as leave each thread the registers for its data and its sums.
  int blocks_per_multiprocessor() const;
  /// Backward: the blocks that the GPU runs at once.
  std::int64_t wave(c10::Device device) const;

  int row_threads;
  int length;  // of a row, in packs
  int packs;   // of a thread
  int elements;
  int threads;
  std::int64_t steps;  // in each of which one block takes as many rows as it holds
};

/// Adds up the blocks' shares of the gradients of one or two parameters.
KernelSource column_sums_source(at::ScalarType dtype);
Geometry column_sums_geometry(std::int64_t columns, int parameters);

}  // namespace simmer::kernels
