#pragma once

#include <vector>

#include "references/core/op.h"
#include "references/ops/attention_case.h"

namespace simmer {

/// softmax(scale · query × keyᵀ + mask) × value, followed by the gradients that the case asks for.
/// The operands are in fp64, and may have fewer batch entries and groups of heads than the case.
/// With dropout, a further input says which weights are kept.
std::vector<Truth> attention_truth(const Attention& attention, const Operands& operands,
                                   const at::Tensor& cotangent);

}  // namespace simmer
