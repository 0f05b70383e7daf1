#pragma once

#include <vector>

#include "kernels/attention/cuda/tiled/passes.h"

namespace simmer::kernels::tiled {

/// What Passes::backward() returns, by torch's own ops: for second derivatives, and for an incoming
/// gradient that is no plain tensor. The running node's first edges must be those of the inputs.
std::vector<at::Tensor> gradients_by_math(const Passes& passes,
                                          const std::vector<at::Tensor>& saved,
                                          const at::Tensor& incoming, Passes::Scalars scalars,
                                          const std::array<bool, 4>& is_wanted);

}  // namespace simmer::kernels::tiled
