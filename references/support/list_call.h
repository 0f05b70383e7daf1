#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <vector>

#include "references/core/op.h"
#include "references/ops/foreach.h"

namespace simmer {

/// A call of an op on lists. It is too long to be one case, so its large tensors are served in
/// batches of equal ones, and stock gets the rest.
struct ListCall {
  using Places = std::vector<std::size_t>;

  /// The places of each batch. None if the lists are not all of one kind, since stock then rounds
  /// in another way or raises an error, or if the order of the places could matter.
  std::vector<Places> batches() const;
  /// Serves what it can, and returns whether each place is done; empty if none is.
  std::vector<bool> serve(const Op& op, std::vector<at::Tensor>& results) const;

  /// Each adds an argument, and returns false if only stock can judge it.
  bool take(at::TensorList list) {
    lists.push_back(list);
    return true;
  }
  bool take(const at::Scalar& scalar) {
    scalars = scalar;
    return true;
  }
  bool take(c10::ArrayRef<at::Scalar> each) {
    scalars = each;
    return scalars.size() == lists.front().size();
  }
  bool take(const at::Tensor& tensor) {
    factor = &tensor;
    return tensor.defined() && tensor.dim() == 0 && !lists[0].empty() && lists[0][0].defined() &&
           tensor.device() == lists[0][0].device();
  }

  bool writes = true;  // the first list
  bool bumps_versions = true;
  c10::SmallVector<at::TensorList, ForeachBatch::kMostLists> lists;
  c10::ArrayRef<at::Scalar> scalars;  // none, one for all, or one for each place
  const at::Tensor* factor = nullptr;
};

}  // namespace simmer
