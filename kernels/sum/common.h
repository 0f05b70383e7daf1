#pragma once

#include "kernels/sum/shapes.cuh"
#include "references/chain/row_sums.h"
#include "references/ops/sum.h"

namespace simmer::kernels::sum {

/// Chains add up these rows with stock's bits, and bits may not depend on where a chain is cut.
inline bool needs_stocks_bits(const Case& c, const Reduction& problem) {
  const TensorSpec& input = problem.input;
  return c.attributes[Reduction::kDims] == std::int64_t{1} << (input.dim() - 1) &&
         input.strides.back() == 1 && input.dtype == problem.result.dtype &&
         chain::can_add_rows(problem.result.numel(), problem.terms());
}

inline SumOutput output_to(const at::Tensor& result, const Reduction& problem, float divisor) {
  static_assert(SumOutput::kMostDims == Reduction::kMostPlaces);
  SumOutput output{.result = result.mutable_data_ptr(), .divisor = divisor};
  if (problem.is_permuted()) {
    for (const auto& [size, stride] : problem.places) {
      output.dims[output.rank++] = {static_cast<unsigned>(size), static_cast<unsigned>(stride)};
    }
  }
  return output;
}

}  // namespace simmer::kernels::sum
