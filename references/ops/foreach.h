#pragma once

#include <cstdint>

#include "references/core/case.h"

namespace simmer {

/// A case of one of the ops on lists that torch's optimizers and gradient clipping call: a few
/// places of the lists, whose tensors are all alike. The inputs are one list after the other, and a
/// call has a scalar for each place. All but foreach_sqrt overwrite their first list.
struct ForeachBatch {
  static constexpr int kMostLists = 3;
  static constexpr int kMostPlaces = 8;
  /// Each tensor is whole, aligned packs of this many elements.
  static constexpr std::int64_t kPack = 8;

  explicit ForeachBatch(const Case& c);

  bool has_factor;  // a tensor without dimensions, which is the last input
  int lists;
  int places;
  TensorSpec tensor;
};

}  // namespace simmer
