#pragma once

#include <vector>

#include "references/core/case.h"
#include "references/core/operands.h"

namespace simmer {

/// A second base for an op with a result that depends on every position along its axes, as a mean
/// loss depends on every row.
class WithTotals {
 public:
  virtual ~WithTotals() = default;

  /// What Op::reference() needs to know of the whole operands, which come in their own dtypes. It
  /// finds these tensors after its inputs.
  virtual std::vector<at::Tensor> totals(const Case& c, const Operands& whole) const = 0;
};

}  // namespace simmer
