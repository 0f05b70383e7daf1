#pragma once

#include <vector>

#include "kernels/cuda/compiler.h"
#include "references/ops/layer_norm.h"

namespace simmer::kernels {

/// The choices of how many threads share a row, the most promising first. Empty if it is too wide.
std::vector<int> row_thread_choices(const LayerNorm& norm);
KernelSource layer_norm_source(const LayerNorm& norm, int row_threads);
KernelSource column_sums_source(at::ScalarType dtype);

}  // namespace simmer::kernels
