// Launches the kernel of the fused activations.

#include "references/ops/activation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/activation/arguments.cuh"
#include "kernels/cuda/kernel.h"
#include "kernels/cuda/prelude.h"
#include "kernels/common/integer_math.h"
#include "kernels/common/optional_tensors.h"
#include "references/core/registry.h"

namespace simmer::kernels {
namespace {

constexpr std::int64_t kThreads = 256;
constexpr std::array<std::int64_t, 3> kPackChoices{2, 1, 4};

std::int64_t count_packs(const Activation& problem) {
  return problem.result.numel() / problem.width;
}

KernelSource activation_source(const Case& c, int packs) {
  const Activation problem(c);
  const TensorSpec& other = c.inputs[Activation::kOther];
  const int gelu = problem.tanh ? 2 : 1;  // as the kernel numbers its curves
  return {.entry = "activation",
          .prelude = Prelude()
                         .type("T", problem.result.dtype)
                         .type("Other", other.defined() ? other.dtype : problem.result.dtype)
                         .constant("kCurve", problem.kind == Activation::Kind::kSwiglu ? 0 : gelu)
                         .constant("kGated", problem.is_gated())
                         .constant("kHasOther", other.defined())
                         .constant("kBackward", problem.backward)
                         .constant("kWidth", problem.width)
                         .constant("kThreads", kThreads)
                         .constant("kPacks", packs)
                         .text(),
          .file =
              {
                  "activation.cu",
#include "kernels/activation/activation.cu.inc"
              },
          .headers = {{
              "kernels/activation/arguments.cuh",
#include "kernels/activation/arguments.cuh.inc"
          }}};
}

class ActivationPlan final : public Plan {
 public:
  ActivationPlan(const Case& c, std::int64_t packs, const Kernel& kernel)
      : problem_(c),
        kernel_(kernel),
        geometry_{.grid = dim3(ceil_div(count_packs(problem_), kThreads * packs)),
                  .block = dim3(kThreads)},
        layout_{.count = static_cast<unsigned>(count_packs(problem_)),
                .length = static_cast<unsigned>(problem_.columns / problem_.width)} {
    for (std::size_t i = 0; i < c.inputs.size(); ++i) {
      layout_.row_strides[i] = c.inputs[i].dim() == 2 ? c.inputs[i].strides[0] / problem_.width : 0;
    }
  }

  Outputs run(const Call& call, Memory& memory) const override {
    ActivationArguments arguments = layout_;
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      arguments.inputs[i] = address_of(*call.inputs[i]);
    }
    Outputs outputs;
    for (int i = 0; i < problem_.results(); ++i) {
      arguments.results[i] = add_output(outputs, memory, problem_.result);
    }
    kernel_.launch(geometry_, arguments);
    return outputs;
  }

 private:
  Activation problem_;
  Kernel kernel_;
  Geometry geometry_;
  ActivationArguments layout_;
};

/// `packs`: how many a thread loads before it computes.
class FusedActivation final : public Implementation {
 public:
  FusedActivation() : Implementation({.name = "fused", .compiles = true}) {}

  std::string fingerprint() const override {
    return
#include "kernels/activation/source_hash.inc"
        " " + compiler_version();
  }

  bool supports(const Case& c) const override {
    return count_packs(Activation(c)) <= std::numeric_limits<std::int32_t>::max();
  }

  std::vector<Configuration> configurations(const Case& /*c*/) const override {
    std::vector<Configuration> found(kPackChoices.size());
    std::ranges::transform(kPackChoices, found.begin(),
                           [](std::int64_t packs) { return Configuration{{"packs", packs}}; });
    return found;
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override {
    const std::int64_t packs = configuration.get("packs");
    if (std::ranges::count(kPackChoices, packs) == 0) {
      return nullptr;
    }
    const auto kernel = Kernel::load(activation_source(c, static_cast<int>(packs)), c.device, wait);
    return kernel ? std::make_unique<ActivationPlan>(c, packs, *kernel) : nullptr;
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {std::log2(static_cast<float>(std::max<std::int64_t>(1, configuration.get("packs")))) -
            1};
  }
};

const Registered<FusedActivation> kRegistered(activation_ops);

}  // namespace
}  // namespace simmer::kernels
