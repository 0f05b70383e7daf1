#pragma once

#include "references/core/op.h"

namespace simmer::runtime {

/// The outputs of a user's implementation, with a graph in which a backward pass that is itself
/// differentiated takes stock's gradients. Trials check first derivatives only, and a kernel's
/// backward pass would silently count as a constant. Saves the call's inputs.
Outputs with_stocks_second_order(const Op& op, const Call& call, const Outputs& outputs);

}  // namespace simmer::runtime
