// Softmax, log-softmax and their gradients, with each row held in the registers of a team.

#include "references/ops/softmax.h"

#include <algorithm>

#include "kernels/cuda/rows/sources.h"
#include "kernels/cuda/rows/tiling.h"
#include "references/core/registry.h"
#include "references/support/rows.h"

namespace simmer::kernels {
namespace {

constexpr const char* kForwardText =
#include "kernels/softmax/softmax.cu.inc"
    ;
constexpr const char* kBackwardText =
#include "kernels/softmax/backward.cu.inc"
    ;

RowTiling tiling_of(const Case& c, const RowTiling::Limits& limits) {
  const Softmax problem(c);
  // The rows of a misaligned input start elsewhere within a chunk than those of the result.
  const int full = std::min(full_width(c.inputs[0].dtype), full_width(problem.result.dtype));
  const bool is_chunked =
      std::ranges::all_of(c.inputs, rows::is_like_new) && !is_too_short(problem.columns, full);
  const int width = is_chunked ? full : 1;
  return {problem.columns, width, problem.columns % width != 0, limits};
}

int largest_cluster(c10::Device device) { return target_of(device).capability >= 90 ? 8 : 1; }

class SoftmaxPlan final : public Plan {
 public:
  SoftmaxPlan(const Case& c, const RowTiling& tiling, const Kernel& kernel)
      : problem_(c), geometry_(tiling.geometry(problem_.rows)), kernel_(kernel) {}

  Outputs run(const Call& call, Memory& memory) const override {
    const at::Tensor result = memory.output(problem_.result);
    const void* const first = call.inputs[0]->const_data_ptr();
    const auto columns = static_cast<int>(problem_.columns);
    if (problem_.is_backward) {
      kernel_.launch(geometry_, first, call.inputs[1]->const_data_ptr(), result.mutable_data_ptr(),
                     problem_.rows, columns);
    } else {
      kernel_.launch(geometry_, first, result.mutable_data_ptr(), problem_.rows, columns);
    }
    return {result};
  }

 private:
  Softmax problem_;
  Geometry geometry_;
  Kernel kernel_;
};

class TiledSoftmax final : public Implementation {
 public:
  TiledSoftmax() : Implementation({.name = "tiled", .compiles = true}) {}

  std::string fingerprint() const override { return row_kernels_fingerprint(); }

  bool supports(const Case& c) const override { return Softmax(c).rows <= kMostTeams; }

  std::vector<Configuration> configurations(const Case& c) const override {
    using Limits = RowTiling::Limits;
    const int cluster = largest_cluster(c.device);
    const auto holds_row = [&](const Limits& limits) { return tiling_of(c, limits).tiles == 1; };
    std::vector<Limits> choices{{256, 4, cluster}, {256, 8, cluster}, {512, 4, cluster},
                                {512, 8, cluster}, {256, 2, cluster}, {1024, 4, cluster}};
    if (tiling_of(c, {}).width == 1) {
      std::swap(choices[0], choices[1]);  // single elements: more of them to a thread
    }
    std::erase_if(choices, std::not_fn(holds_row));
    choices.push_back({512, 4, cluster});
    choices.push_back({1024, 4, 1});

    std::vector<RowTiling> seen;
    std::vector<Configuration> found;
    for (const Limits& limits : choices) {
      if (const RowTiling tiling = tiling_of(c, limits); std::ranges::count(seen, tiling) == 0) {
        seen.push_back(tiling);
        found.push_back(limits.configuration());
      }
    }
    return found;
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override {
    const auto limits = RowTiling::Limits::of(configuration);
    if (!limits || limits->cluster > largest_cluster(c.device)) {
      return nullptr;
    }
    const auto kernels = load_all(softmax_sources(c, configuration), c.device, wait);
    return kernels.empty() ? nullptr
                           : std::make_unique<SoftmaxPlan>(c, tiling_of(c, *limits), kernels[0]);
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return row_features(configuration);
  }
};

const Registered<TiledSoftmax> kRegistered(softmax_ops);

}  // namespace

std::vector<KernelSource> softmax_sources(const Case& c, const Configuration& configuration) {
  const auto limits = RowTiling::Limits::of(configuration);
  if (!limits) {
    return {};
  }
  const Softmax problem(c);
  const RowTiling tiling = tiling_of(c, *limits);
  const Prelude prelude = tiling.prelude()
                              .type("In", c.inputs[0].dtype)
                              .type("Out", problem.result.dtype)
                              .constant("kLog", problem.is_log)
                              .constant("kResident", tiling.tiles == 1)
                              .constant("kPrecise", problem.result.dtype == at::kFloat);
  return {problem.is_backward ? row_kernel("softmax_backward", kBackwardText, prelude)
                              : row_kernel("softmax_forward", kForwardText, prelude)};
}

}  // namespace simmer::kernels
