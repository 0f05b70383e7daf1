#include "kernels/cuda/jit.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace simmer::kernels {

std::string JitImplementation::fingerprint() const {
  return fmt::format("{} {}", source_hash(file_), compiler_version());
}

std::unique_ptr<Plan> JitImplementation::prepare(const Case& c, const Configuration& configuration,
                                                 Wait wait) const {
  const auto [sources, plan] = program(c, configuration);
  Kernels kernels;
  for (const KernelSource& source : sources) {
    const auto kernel = Kernel::load(source, c.device, wait);
    if (!kernel) {
      return nullptr;
    }
    kernels.push_back(*kernel);
  }
  return kernels.empty() ? nullptr : plan(kernels);
}

float log2_parameter(const Configuration& configuration, std::string_view name) {
  return std::log2(static_cast<float>(std::max<std::int64_t>(1, configuration.get(name))));
}

}  // namespace simmer::kernels
