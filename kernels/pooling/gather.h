#pragma once

#include "kernels/cuda/compiler.h"
#include "references/core/case.h"

namespace simmer::kernels {

/// The kernel for a case of a pooling gradient, with packs of `width` results.
KernelSource gather_source(const Case& c, int width);

}  // namespace simmer::kernels
