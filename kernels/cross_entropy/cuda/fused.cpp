// Cross-entropy in one read and one write of the logits each way.

#include <utility>

#include "kernels/cross_entropy/plan.h"
#include "kernels/cuda/rows/tiling.h"
#include "references/support/rows.h"

namespace simmer::kernels::cross_entropy {
namespace {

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
  GpuPasses(const CrossEntropy& problem, const Tilings& tilings, Kernels kernels)
      : is_reduced_(problem.is_reduced()),
        is_mean_(problem.is_mean()),
        forward_(tilings.forward.geometry(problem.rows())),
        backward_(tilings.backward.geometry(problem.rows())),
        kernels_(std::move(kernels)) {}

  void forward(const CrossEntropyArguments& arguments, const CrossEntropySaves& saves, void* loss,
               Memory& memory) const override {
    if (!is_reduced_) {
      kernels_[0].launch(forward_, arguments, saves, loss, Ports());
      return;
    }
    const c10::DataPtr terms = memory.scratch(arguments.rows * std::int64_t{sizeof(RowTerms)});
    kernels_[0].launch(forward_, arguments, saves, terms.get(), Ports());
    kernels_[1].launch({.grid = dim3(1), .block = dim3(kTotalThreads)}, arguments, terms.get(),
                       is_mean_, loss);
  }

  void backward(const CrossEntropyArguments& arguments, const void* cotangent,
                std::int64_t cotangent_stride, void* gradient) const override {
    kernels_.back().launch(backward_, arguments, cotangent, cotangent_stride, is_mean_, gradient,
                           Ports());
  }

  Outputs offer(Pass pass, const Call& call, Memory& memory,
                c10::function_ref<Outputs(Memory&)> plan) const override {
    return kernels::offer(pass == Pass::kForward ? kernels_[0] : kernels_.back(), call, memory,
                          plan);
  }

 private:
  bool is_reduced_;
  bool is_mean_;
  Geometry forward_;
  Geometry backward_;
  Kernels kernels_;
};

std::vector<KernelSource> sources_of(const CrossEntropy& problem, const Tilings& tilings) {
  const auto prelude = [&](const RowTiling& tiling) {
    return tiling.prelude()
        .type("Logit", problem.logits.dtype)
        .type("Weight", problem.weight.defined() ? problem.weight.dtype : at::kFloat)
        .type("Loss", problem.loss.dtype)
        .constant("kWeighted", problem.weight.defined())
        .constant("kSmoothed", problem.is_smoothed)
        .constant("kPrecise", problem.logits.dtype == at::kFloat);
  };
  Prelude forward = prelude(tilings.forward);
  forward.constant("kReduced", problem.is_reduced()).constant("kSaves", problem.has_gradient);
  std::vector<KernelSource> sources{
      {"cross_entropy_forward", forward.text(), embedded("kernels/cross_entropy/cuda/forward.cu")}};
  const bool is_dense = rows::is_like_new(problem.logits);
  if (is_dense) {
    sources[0].ports = {CrossEntropy::kLogits};
  }
  if (problem.is_reduced()) {
    sources.push_back(
        {"cross_entropy_total",
         Prelude().constant("kBlock", kTotalThreads).type("Loss", problem.loss.dtype).text(),
         embedded("kernels/cross_entropy/cuda/total.cu")});
  }
  if (problem.has_gradient) {
    sources.push_back({"cross_entropy_backward", prelude(tilings.backward).text(),
                       embedded("kernels/cross_entropy/cuda/backward.cu")});
    if (is_dense) {
      sources.back().ports = {chain::Ports::kNone, 1, problem.logits.dtype};
    }
  }
  return sources;
}

class Fused final : public JitImplementation {
 public:
  Fused() : JitImplementation(__FILE__, {.name = "fused", .compiles = true, .anchors = true}) {}

  bool supports(const Case& c) const override { return CrossEntropy(c).rows() <= kMostTeams; }

  std::vector<Configuration> configurations(const Case& c) const override {
    const CrossEntropy problem(c);
    return distinct_tilings({{512, 4}, {256, 4}, {1024, 4}, {512, 2}, {256, 8}},
                            [&](const auto& limits) { return Tilings(problem, limits); });
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const auto limits = RowTiling::Limits::of(configuration);
    if (!limits) {
      return {};
    }
    const CrossEntropy problem(c);
    const Tilings tilings(problem, *limits);
    return {sources_of(problem, tilings),
            [=, &c](const Kernels& kernels) {
              return make_cross_entropy_plan(
                  c, std::make_shared<GpuPasses>(problem, tilings, kernels));
            },
            true};
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return row_features(configuration);
  }
};

const Registered<Fused> kRegistered({"cross_entropy_loss"});

}  // namespace
}  // namespace simmer::kernels::cross_entropy
