#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cuda/compiler.h"
#include "kernels/pointwise/arguments.cuh"
#include "references/core/configuration.h"
#include "references/support/mapping.h"

namespace simmer::kernels {

/// One launch of a generated kernel, but for the pointers and numbers of a call.
struct PointwiseLaunch {
  KernelSource source;
  std::int64_t blocks = 0;
  int threads = 0;
  PointwiseArguments arguments{};
  std::vector<Loop> parts;
};

bool has_pointwise_kernels(const Mapping& mapping);
std::vector<Configuration> pointwise_configurations(const Mapping& mapping);
/// Empty if the configuration is out of range. Needs no GPU.
std::vector<PointwiseLaunch> pointwise_launches(const Mapping& mapping,
                                                const Configuration& configuration,
                                                int multiprocessors);

}  // namespace simmer::kernels
