#pragma once

#include "references/core/op.h"

namespace simmer {

/// Declares the op for the function of that name in references/chain/function.cpp, whose `inputs`
/// are floating tensors of one dtype.
void declare_elementwise(const char* name, int inputs, Declaration op);

}  // namespace simmer
