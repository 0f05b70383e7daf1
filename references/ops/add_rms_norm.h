#pragma once

#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of add_rms_norm or its backward op. All its tensors are contiguous, each may have its own
/// dtype, and the weight may be absent.
///
/// The forward op is RMS norm of the rows of x + addend, which is rounded to the dtype of x first.
/// It returns the output, that sum unless the addend is absent, and the reciprocal deviations; its
/// scalar is eps. The backward op takes the sum as x. It returns the gradient of x, that of the
/// weight, and that of x again in the addend's dtype if there is one.
struct AddRmsNorm {
  /// Forward: the first three. The addend of a backward pass is the gradient that the sum has from
  /// its other uses, in the dtype of x.
  enum Input : std::uint8_t { kX, kWeight, kAddend, kGrad, kRstd };
  enum Attribute : std::uint8_t {
    kTo,         // a dtype_code(): of the output; backward, of the third result
    kWeightGrad  // backward only: whether the second result is wanted
  };

  explicit AddRmsNorm(const Case& c);

  bool backward;
  TensorSpec x;            // these are contiguous, as results are
  TensorSpec converted;    // x in the dtype of kTo, or absent
  TensorSpec weight_grad;  // absent unless wanted
  TensorSpec rstd;
  std::int64_t rows;
  std::int64_t columns;
  int width;  // of a pack
};

}  // namespace simmer
