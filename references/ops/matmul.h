#pragma once

#include <vector>

#include "references/core/op.h"
#include "references/support/product.h"

namespace simmer {

const Op& mm_op();
const Op& addmm_op();
const Op& bmm_op();
const Op& baddbmm_op();

/// The four above. Product describes their cases.
std::vector<const Op*> matmul_ops();

}  // namespace simmer
