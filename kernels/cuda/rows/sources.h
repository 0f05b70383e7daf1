#pragma once

#include <vector>

#include "kernels/cuda/compiler.h"
#include "references/core/case.h"
#include "references/core/configuration.h"

/// The kernels that a case runs in a configuration, in order; none if the configuration is invalid.
/// These need no GPU.
namespace simmer::kernels {

std::vector<KernelSource> cross_entropy_sources(const Case& c, const Configuration& configuration);
std::vector<KernelSource> embedding_sources(const Case& c, const Configuration& configuration);
std::vector<KernelSource> softmax_sources(const Case& c, const Configuration& configuration);
std::vector<KernelSource> sum_sources(const Case& c, const Configuration& configuration);

}  // namespace simmer::kernels
