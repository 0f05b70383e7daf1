#pragma once

#include <cstdint>
#include <vector>

#include "references/core/op.h"

namespace simmer {

/// The ops on lists of tensors that torch's optimizers and gradient clipping call. All but kSqrt
/// overwrite their first list.
enum class Foreach : std::uint8_t {
  kAdd,          // x + scalar
  kAddList,      // x + scalar × y
  kMul,          // x × scalar
  kMulByTensor,  // x × a tensor without dimensions, which is the last input
  kDiv,          // x ÷ scalar
  kLerp,         // from x towards y by scalar
  kAddcmul,      // x + scalar × y × z
  kAddcdiv,      // x + scalar × y ÷ z
  kSqrt,
};

const Op& foreach_op(Foreach which);
std::vector<const Op*> foreach_ops();

/// A case of one of these: a few places of the lists, whose tensors are all alike. The inputs are
/// one list after the other, and a call has a scalar for each place.
struct ForeachBatch {
  static constexpr int kMostLists = 3;
  static constexpr int kMostPlaces = 8;
  /// Each tensor is whole, aligned packs of this many elements.
  static constexpr std::int64_t kPack = 8;

  explicit ForeachBatch(const Case& c);

  Foreach which;
  int lists;
  int places;
  TensorSpec tensor;
};

}  // namespace simmer
