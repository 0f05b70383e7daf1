#pragma once

#include <cstddef>
#include <vector>

#include "references/core/op.h"

namespace simmer {

/// With more, stock's batches take fewer launches than ours.
inline constexpr std::size_t kMostCatInputs = 16;

/// Joins its inputs along the attribute `dim`, which is not negative.
const Op& cat_op();
/// Rolls its input along two dimensions: the attributes are `dim`, `shift`, `second_dim` and
/// `second_shift`, each within its range and not negative. A shift of 0 leaves a dimension as it
/// is.
const Op& roll_op();

/// The two above, which are MappingOps.
std::vector<const Op*> rearrangement_ops();

}  // namespace simmer
