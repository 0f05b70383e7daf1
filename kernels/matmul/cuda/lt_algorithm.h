#pragma once

#include <cublasLt.h>

#include <optional>

#include "references/core/configuration.h"

namespace simmer::kernels {

// A cuBLASLt algorithm is stored as all of its attributes, because its place in the heuristic's
// list changes with the shape and with the library. A configuration that names no algorithm stands
// for the heuristic's first choice that keeps K whole, or splits it in a proven way (split_k.h).

bool names_algorithm(const Configuration& configuration);
/// Such an algorithm can be right on one shape and drop the tail of K on the next.
bool splits_k(const Configuration& configuration);

/// `base` with the algorithm's attributes added.
Configuration with_algorithm(Configuration base, const cublasLtMatmulAlgo_t& algorithm);

/// In cuBLASLt's order of the operands.
struct LtTypes {
  cudaDataType_t a;
  cudaDataType_t b;
  cudaDataType_t out;
};

/// Empty if cuBLASLt does not know it, or if it would keep partial sums in the output's type.
std::optional<cublasLtMatmulAlgo_t> algorithm_of(const Configuration& configuration,
                                                 cublasLtHandle_t handle,
                                                 cublasComputeType_t compute, const LtTypes& types);

}  // namespace simmer::kernels
