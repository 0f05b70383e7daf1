#pragma once

#include <cstdint>
#include <vector>

#include "references/core/op.h"

namespace simmer {

/// RMS norm of the rows of x + addend, where each tensor may have its own dtype. The sum is rounded
/// to that of x first. Returns the output, the sum unless the addend is absent, and the reciprocal
/// deviations. Scalar: eps. Its stock() takes any floating dtype, and is differentiable.
const Op& add_rms_norm_op();
/// Takes that sum as x. Returns the gradient of x, that of the weight, and that of x again in the
/// addend's dtype if there is one.
const Op& add_rms_norm_backward_op();
/// The two above.
std::vector<const Op*> add_rms_norm_ops();

/// A case of either. All its tensors are contiguous, and the weight may be absent.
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
