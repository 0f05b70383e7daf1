#pragma once

#include "kernels/cuda/rows/tiling.h"

namespace simmer::kernels {

/// For an op that turns each row of one or two contiguous inputs, alike in shape and dtype, into a
/// row of a result of that shape. A team of threads holds the row in registers where it can, and
/// the search is over the size of that team.
///
/// The kernel takes `const In*` for each input, `Out* result, long long rows, int columns`, and
/// the ports of an anchor for its first input and its result. Besides the constants of row.cuh it
/// gets kResident, which says that a row is a single tile.
class RowMap : public JitImplementation {
 public:
  using JitImplementation::JitImplementation;

  bool supports(const Case& c) const override;
  std::vector<Configuration> configurations(const Case& c) const final;
  Program program(const Case& c, const Configuration& configuration) const final;
  Features features(const Case& c, const Configuration& configuration) const final;

 private:
  virtual at::ScalarType result_dtype(const Case& c) const { return c.inputs[0].dtype; }
  /// Adds the op's own definitions to the prelude.
  virtual KernelSource source(const Case& c, Prelude prelude) const = 0;

  RowTiling tiling_of(const Case& c, const RowTiling::Limits& limits) const;
};

}  // namespace simmer::kernels
