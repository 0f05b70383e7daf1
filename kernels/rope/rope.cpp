// Launches the kernel of the rotary position embedding.

#include "references/ops/rope.h"

#include <limits>

#include "kernels/cuda/kernel.h"
#include "kernels/cuda/prelude.h"
#include "kernels/common/integer_math.h"
#include "kernels/common/optional_tensors.h"
#include "kernels/rope/arguments.cuh"
#include "references/core/registry.h"

namespace simmer::kernels {
namespace {

constexpr int kThreads = 256;

std::int64_t count_pairs(const Rope& problem) {
  return problem.rows * (problem.half / problem.width);
}

KernelSource rope_source(const Case& c) {
  const Rope problem(c);
  return {.entry = "rope",
          .prelude = Prelude()
                         .type("T", problem.result.dtype)
                         .type("Table", c.inputs[Rope::kCos].dtype)
                         .constant("kBackward", problem.backward)
                         .constant("kWidth", problem.width)
                         .constant("kThreads", kThreads)
                         .text(),
          .file =
              {
                  "rope.cu",
#include "kernels/rope/rope.cu.inc"
              },
          .headers = {{
              "kernels/rope/arguments.cuh",
#include "kernels/rope/arguments.cuh.inc"
          }}};
}

class RopePlan final : public Plan {
 public:
  RopePlan(const Case& c, const Kernel& kernel)
      : problem_(c),
        kernel_(kernel),
        geometry_{.grid = dim3(ceil_div(count_pairs(problem_), kThreads)), .block = dim3(kThreads)},
        layout_{.count = static_cast<unsigned>(count_pairs(problem_)),
                .length = static_cast<unsigned>(problem_.half / problem_.width),
                .extents = {static_cast<unsigned>(problem_.result.sizes[1]),
                            static_cast<unsigned>(problem_.result.sizes[2])}} {
    for (std::size_t i = 0; i < c.inputs.size(); ++i) {
      const TensorSpec& input = c.inputs[i];
      for (int dim = 0; dim + 1 < Rope::kDims; ++dim) {
        layout_.strides[i][dim] = input.sizes[dim] == 1 ? 0 : input.strides[dim] / problem_.width;
      }
    }
  }

  Outputs run(const Call& call, Memory& memory) const override {
    RopeArguments arguments = layout_;
    for (const int input : {Rope::kX, Rope::kCos, Rope::kSin}) {
      arguments.inputs[input] = address_of(*call.inputs[input]);
    }
    Outputs outputs;
    arguments.result = add_output(outputs, memory, problem_.result);
    kernel_.launch(geometry_, arguments);
    return outputs;
  }

 private:
  Rope problem_;
  Kernel kernel_;
  Geometry geometry_;
  RopeArguments layout_;
};

class FusedRope final : public Implementation {
 public:
  FusedRope() : Implementation({.name = "fused", .compiles = true}) {}

  std::string fingerprint() const override {
    return
#include "kernels/rope/source_hash.inc"
        " " + compiler_version();
  }

  bool supports(const Case& c) const override {
    return count_pairs(Rope(c)) <= std::numeric_limits<std::int32_t>::max();
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& /*configuration*/,
                                Wait wait) const override {
    const auto kernel = Kernel::load(rope_source(c), c.device, wait);
    return kernel ? std::make_unique<RopePlan>(c, *kernel) : nullptr;
  }
};

const Registered<FusedRope> kRegistered(rope_ops);

}  // namespace
}  // namespace simmer::kernels
