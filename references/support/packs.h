#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "references/core/tensor_spec.h"

namespace simmer {

/// Whether neighbours along the last dimension are neighbours in memory.
inline bool has_dense_rows(const TensorSpec& spec) {
  return spec.sizes.back() == 1 || spec.strides.back() == 1;
}

/// The most elements of `dtype` that one access can move, such that runs of `run` elements of each
/// tensor are whole, aligned packs. A tensor of a wider dtype takes several accesses for a pack.
inline int common_pack_width(at::ScalarType dtype, std::int64_t run,
                             std::span<const TensorSpec> tensors) {
  std::int64_t width = kFullAlignment / static_cast<std::int64_t>(c10::elementSize(dtype));
  const auto divide = [&](std::int64_t count) {
    width = count == 0 ? width : std::min(width, count & -count);
  };
  divide(run);
  for (const TensorSpec& tensor : tensors) {
    for (int dim = 0; dim + 1 < tensor.dim(); ++dim) {
      divide(tensor.sizes[dim] == 1 ? 0 : tensor.strides[dim]);
    }
    if (tensor.defined() && tensor.alignment < kFullAlignment) {
      divide(tensor.alignment / tensor.element_size());
    }
  }
  return static_cast<int>(width);
}

}  // namespace simmer
