#pragma once

#include <ATen/core/Generator.h>

#include <vector>

#include "references/core/op.h"

namespace simmer {

/// For ops whose every result depends on one element of each input, and must have stock's bits:
/// normal data, special values, and arbitrary bits.
std::vector<Probe> exact_probes();
/// Fills every input for one of these.
void fill_for_exact_probe(int probe, Operands& operands, at::Generator& random);

}  // namespace simmer
