// Cross-entropy in one read and one write of the logits each way.

#include <algorithm>
#include <utility>

#include "kernels/cross_entropy/plan.h"
#include "kernels/cuda/rows/sources.h"
#include "kernels/cuda/rows/tiling.h"
#include "references/core/registry.h"
#include "references/support/rows.h"

namespace simmer::kernels {
namespace {

constexpr const char* kForwardText =
#include "kernels/cross_entropy/cuda/forward.cu.inc"
    ;
constexpr const char* kTotalText =
#include "kernels/cross_entropy/cuda/total.cu.inc"
    ;
constexpr const char* kBackwardText =
#include "kernels/cross_entropy/cuda/backward.cu.inc"
    ;

constexpr int kTotalThreads = 1024;

struct Tilings {
  Tilings(const CrossEntropy& problem, const RowTiling::Limits& limits)
      : forward(forward_tiling(problem, limits)),
        backward(tiling(problem.columns(), full_width(problem.logits.dtype), limits)) {}

  static RowTiling forward_tiling(const CrossEntropy& problem, const RowTiling::Limits& limits) {
    const TensorSpec& logits = problem.logits;
    const int width = full_width(logits.dtype);
    const bool is_aligned = logits.strides[0] % width == 0 && logits.alignment == kFullAlignment;
    if (rows::is_like_new(logits) || (is_aligned && problem.columns() % width == 0)) {
      return tiling(problem.columns(), width, limits);
    }
    // The rows of this view start elsewhere within a chunk than those that are saved.
    return problem.has_gradient ? tiling(problem.columns(), 1, limits)
                                : tiling(problem.columns(), width, limits, true);
  }

  static RowTiling tiling(std::int64_t columns, int width, RowTiling::Limits limits,
                          bool is_misaligned = false) {
    limits.cluster = 1;
    return {columns, width, is_misaligned || columns % width != 0, limits};
  }

  bool operator==(const Tilings&) const = default;

  RowTiling forward;
  RowTiling backward;
};

class GpuPasses final : public CrossEntropyPasses {
 public:
  GpuPasses(const CrossEntropy& problem, const Tilings& tilings, std::vector<Kernel> kernels)
      : is_reduced_(problem.is_reduced()),
        is_mean_(problem.is_mean()),
        forward_(tilings.forward.geometry(problem.rows())),
        backward_(tilings.backward.geometry(problem.rows())),
        kernels_(std::move(kernels)) {}

  void forward(const CrossEntropyArguments& arguments, const CrossEntropySaves& saves, void* loss,
               Memory& memory) const override {
    if (!is_reduced_) {
      kernels_[0].launch(forward_, arguments, saves, loss);
      return;
    }
    const c10::DataPtr terms = memory.scratch(arguments.rows * std::int64_t{sizeof(RowTerms)});
    kernels_[0].launch(forward_, arguments, saves, terms.get());
    kernels_[1].launch({.grid = dim3(1), .block = dim3(kTotalThreads)}, arguments, terms.get(),
                       is_mean_, loss);
  }

  void backward(const CrossEntropyArguments& arguments, const void* cotangent,
                std::int64_t cotangent_stride, void* gradient) const override {
    kernels_.back().launch(backward_, arguments, cotangent, cotangent_stride, is_mean_, gradient);
  }

 private:
  bool is_reduced_;
  bool is_mean_;
  Geometry forward_;
  Geometry backward_;
  std::vector<Kernel> kernels_;
};

class Fused final : public Implementation {
 public:
  Fused() : Implementation({.name = "fused", .compiles = true}) {}

  std::string fingerprint() const override { return row_kernels_fingerprint(); }

  bool supports(const Case& c) const override { return CrossEntropy(c).rows() <= kMostTeams; }

  std::vector<Configuration> configurations(const Case& c) const override {
    const CrossEntropy problem(c);
    std::vector<Tilings> seen;
    std::vector<Configuration> found;
    for (const RowTiling::Limits limits :
         {RowTiling::Limits{512, 4}, {256, 4}, {1024, 4}, {512, 2}, {256, 8}}) {
      if (const Tilings tilings(problem, limits); std::ranges::count(seen, tilings) == 0) {
        seen.push_back(tilings);
        found.push_back(limits.configuration());
      }
    }
    return found;
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override {
    const auto limits = RowTiling::Limits::of(configuration);
    auto kernels = load_all(cross_entropy_sources(c, configuration), c.device, wait);
    if (!limits || kernels.empty()) {
      return nullptr;
    }
    const CrossEntropy problem(c);
    return make_cross_entropy_plan(
        c, std::make_shared<GpuPasses>(problem, Tilings(problem, *limits), std::move(kernels)));
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return row_features(configuration);
  }
};

const Registered<Fused> kRegistered(cross_entropy_op);

}  // namespace

std::vector<KernelSource> cross_entropy_sources(const Case& c, const Configuration& configuration) {
  const auto limits = RowTiling::Limits::of(configuration);
  if (!limits) {
    return {};
  }
  const CrossEntropy problem(c);
  const Tilings tilings(problem, *limits);
  const auto prelude = [&](const RowTiling& tiling) {
    return tiling.prelude()
        .type("Logit", problem.logits.dtype)
        .type("Weight", problem.weight.defined() ? problem.weight.dtype : at::kFloat)
        .type("Loss", problem.loss.dtype)
        .constant("kWeighted", problem.weight.defined())
        .constant("kSmoothed", problem.is_smoothed)
        .constant("kPrecise", problem.logits.dtype == at::kFloat);
  };
  std::vector<KernelSource> sources{row_kernel("cross_entropy_forward", kForwardText,
                                               prelude(tilings.forward)
                                                   .constant("kReduced", problem.is_reduced())
                                                   .constant("kSaves", problem.has_gradient))};
  if (problem.is_reduced()) {
    sources.push_back(
        row_kernel("cross_entropy_total", kTotalText,
                   Prelude().constant("kBlock", kTotalThreads).type("Loss", problem.loss.dtype)));
  }
  if (problem.has_gradient) {
    sources.push_back(
        row_kernel("cross_entropy_backward", kBackwardText, prelude(tilings.backward)));
  }
  return sources;
}

}  // namespace simmer::kernels
