#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <vector>

#include "references/ops/foreach.h"

namespace simmer::runtime {

/// A call of an op on lists. It is too long to be one case, so its large tensors are served in
/// batches of equal ones, and stock gets the rest.
struct ListCall {
  using Places = std::vector<std::size_t>;

  /// The places of each batch. None if the lists are not all of one kind, since stock then rounds
  /// in another way or raises an error, or if the order of the places could matter.
  std::vector<Places> batches() const;
  /// Serves what it can, and returns whether each place is done; empty if none is.
  std::vector<bool> serve(c10::DispatchKeySet keys,
                          std::vector<at::Tensor>* results = nullptr) const;

  Foreach which;
  c10::SmallVector<at::TensorList, ForeachBatch::kMostLists> lists;
  c10::ArrayRef<at::Scalar> scalars;  // none, one for all, or one for each place
  const at::Tensor* factor = nullptr;
};

}  // namespace simmer::runtime
