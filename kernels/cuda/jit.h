#pragma once

#include <c10/util/SmallVector.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/kernel.h"
#include "kernels/cuda/ports.cuh"
#include "kernels/cuda/prelude.h"
#include "references/core/registry.h"

namespace simmer::kernels {

using Kernels = c10::SmallVector<Kernel, 3>;

/// The kernels that one case needs in one configuration, and the way to run them. It may refer to
/// that case and that configuration, but its plan may not.
struct Program {
  /// None if the configuration does not suit the case.
  std::vector<KernelSource> sources;
  /// Gets the loaded kernels, in the order of their sources.
  std::function<std::unique_ptr<Plan>(const Kernels&)> plan;
  /// Unless so, all of the plan is one call of offer(), if its first kernel is an anchor.
  bool offers_by_itself = false;
};

/// A program whose plan runs `launch(call, memory, kernels)`, which must capture by value.
template <typename Launch>
Program launching(std::vector<KernelSource> sources, Launch launch) {
  struct LaunchPlan final : Plan {
    LaunchPlan(Kernels kernels, Launch launch)
        : kernels(std::move(kernels)), launch(std::move(launch)) {}

    Outputs run(const Call& call, Memory& memory) const override {
      return launch(call, memory, kernels);
    }

    Kernels kernels;
    Launch launch;
  };
  return {std::move(sources), [launch = std::move(launch)](const Kernels& kernels) {
            return std::make_unique<LaunchPlan>(kernels, launch);
          }};
}

/// Anchor::kind, for the anchor that has this source.
std::int64_t kind_of(const chain::Anchor& anchor, const KernelSource& source);

/// Runs `plan`, which launches that anchor, and lets the memory's host join it with other ops. It
/// may launch only Simmer's own kernels.
Outputs offer(const Kernel& anchor, const Call& call, Memory& memory,
              c10::function_ref<Outputs(Memory&)> plan);

/// An implementation whose kernels NVRTC compiles for the GPU at hand.
class JitImplementation : public Implementation {
 public:
  /// `file` is the subclass's __FILE__, whose folder the fingerprint covers.
  JitImplementation(const char* file, Traits traits)
      : Implementation(std::move(traits)), file_(file) {}

  /// The configuration may come from another case or from a damaged file. Compiles nothing, and
  /// needs no GPU while a target is assumed.
  virtual Program program(const Case& c, const Configuration& configuration) const = 0;

  /// A subclass that calls a library appends that library's version.
  std::string fingerprint() const override;
  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const final;

 private:
  const char* file_;
};

/// For features: the base-2 logarithm of a parameter, or 0 if it is absent or not positive.
float log2_parameter(const Configuration& configuration, std::string_view name);

}  // namespace simmer::kernels
