#pragma once

#include <c10/core/Device.h>

#include <cstdint>

#include "references/core/configuration.h"
#include "references/support/product.h"

// Which of cuBLASLt's algorithms that split K may serve a product that they have not passed on.
// tests/kernels/cuda/split_k_test.cpp is the proof: run it before admitting another algorithm, GPU
// or version of the library.

namespace simmer::kernels {

/// Whether parts of K / splits terms, rounded down and then up to whole tiles, can end before K
/// does. Some algorithms lose the remaining terms.
bool may_drop_tail(std::int64_t k, std::int64_t splits);

/// Whether exact probes have shown that the algorithm sums every term of such a product.
bool is_proven_split(const Configuration& algorithm, const Product& product, c10::Device device);

}  // namespace simmer::kernels
