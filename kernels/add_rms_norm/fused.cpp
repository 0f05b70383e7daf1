// Launches the kernels of add_rms_norm, which hold rows as those of the plain norms do.

#include "references/ops/add_rms_norm.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "kernels/cuda/kernel.h"
#include "kernels/cuda/prelude.h"
#include "kernels/layer_norm/cuda/sources.h"
#include "kernels/layer_norm/cuda/tiling.h"
#include "kernels/common/optional_tensors.h"
#include "references/core/registry.h"

namespace simmer::kernels {
namespace {

constexpr int kWarp = 32;

/// The plain RMS norm whose tiling the case takes.
LayerNorm as_plain_norm(const Case& c) {
  const AddRmsNorm norm(c);
  LayerNorm plain(Case{.op = &rms_norm_op(), .inputs = {norm.x, {}, {}}, .attributes = {1, 0}});
  plain.backward = norm.backward;
  plain.width = norm.width;
  return plain;
}

KernelSource add_rms_norm_source(const Case& c, int row_threads) {
  const SourceFile forward{
      "add_forward.cu",
#include "kernels/add_rms_norm/forward.cu.inc"
  };
  const SourceFile backward{
      "add_backward.cu",
#include "kernels/add_rms_norm/backward.cu.inc"
  };
  const AddRmsNorm norm(c);
  const auto type_of = [&](const TensorSpec& spec) {
    return spec.defined() ? spec.dtype : norm.x.dtype;
  };
  KernelSource source = layer_norm_source(as_plain_norm(c), row_threads);
  source.entry = norm.backward ? "add_rms_norm_backward" : "add_rms_norm_forward";
  source.file = norm.backward ? backward : forward;
  source.prelude +=
      Prelude()
          .type("Weight", type_of(c.inputs[AddRmsNorm::kWeight]))
          .type(norm.backward ? "Grad" : "Addend",
                type_of(c.inputs[norm.backward ? AddRmsNorm::kGrad : AddRmsNorm::kAddend]))
          .type("Converted", type_of(norm.converted))
          .constant("kAdds", c.inputs[AddRmsNorm::kAddend].defined())
          .text();
  return source;
}

class AddForwardPlan final : public Plan {
 public:
  AddForwardPlan(const Case& c, const Tiling& tiling, const Kernel& kernel)
      : norm_(c), tiling_(tiling), kernel_(kernel) {}

  Outputs run(const Call& call, Memory& memory) const override {
    const auto in = [&](int input) { return address_of(*call.inputs[input]); };
    Outputs outputs;
    void* const out = add_output(outputs, memory, norm_.converted);
    void* const sum = add_output(outputs, memory, norm_.x, in(AddRmsNorm::kAddend) != nullptr);
    void* const rstd = add_output(outputs, memory, norm_.rstd);
    kernel_.launch({.grid = dim3(ceil_div(norm_.rows, tiling_.rows_per_block)),
                    .block = dim3(tiling_.threads)},
                   in(AddRmsNorm::kX), in(AddRmsNorm::kWeight), in(AddRmsNorm::kAddend), out, sum,
                   rstd, norm_.rows, tiling_.length, static_cast<float>(call.scalars[0]));
    return outputs;
  }

 private:
  AddRmsNorm norm_;
  Tiling tiling_;
  Kernel kernel_;
};

/// Whole waves of blocks. A thread adds up its rows' terms of the weight's gradient one by one, and
/// in an fp32 result the error of a long chain would exceed that of stock's sum.
int backward_blocks(const Case& c, const Tiling& tiling) {
  constexpr int kLongestChain = 16;
  const AddRmsNorm norm(c);
  const std::int64_t steps = ceil_div(norm.rows, tiling.rows_per_block);
  const std::int64_t wave =
      std::int64_t{target_of(c.device).multiprocessors} * tiling.blocks_per_multiprocessor();
  const std::int64_t fewest =
      norm.weight_grad.dtype == at::kFloat ? ceil_div(steps, kLongestChain) : 1;
  return static_cast<int>(std::min(steps, round_up(fewest, wave)));
}

class AddBackwardPlan final : public Plan {
 public:
  /// `column_sums` is absent unless the weight's gradient is wanted.
  AddBackwardPlan(const Case& c, const Tiling& tiling, bool prefetching, const Kernel& kernel,
                  std::optional<Kernel> column_sums)
      : norm_(c),
        tiling_(tiling),
        blocks_(backward_blocks(c, tiling)),
        prefetching_(prefetching ? 1 : 0),
        kernel_(kernel),
        column_sums_(column_sums) {}

  Outputs run(const Call& call, Memory& memory) const override {
    Outputs outputs;
    const auto add = [&](const TensorSpec& spec) {
      return add_output(outputs, memory, spec, spec.defined());
    };
    void* const of_x = add(norm_.x);
    void* const of_weight = add(norm_.weight_grad);
    void* const copy = add(norm_.converted);
    const c10::DataPtr shares =
        column_sums_ ? memory.scratch(norm_.columns * blocks_ * std::int64_t{sizeof(float)})
                     : c10::DataPtr();

    const auto in = [&](int input) { return address_of(*call.inputs[input]); };
    kernel_.launch({.grid = dim3(blocks_), .block = dim3(tiling_.threads)}, in(AddRmsNorm::kX),
                   in(AddRmsNorm::kWeight), in(AddRmsNorm::kAddend), in(AddRmsNorm::kGrad),
                   in(AddRmsNorm::kRstd), of_x, copy, shares.get(), norm_.rows, tiling_.length,
                   prefetching_);
    if (column_sums_) {
      column_sums_->launch(
          {.grid = dim3(ceil_div(norm_.columns, kWarp)), .block = dim3(kWarp, kWarp)}, shares.get(),
          of_weight, static_cast<void*>(nullptr), blocks_, static_cast<int>(norm_.columns));
    }
    return outputs;
  }

 private:
  AddRmsNorm norm_;
  Tiling tiling_;
  int blocks_;
  int prefetching_;
  Kernel kernel_;
  std::optional<Kernel> column_sums_;
};

/// `threads`: how many share a row. `prefetch`: whether a backward pass asks for its next row
/// early.
class FusedNorm final : public Implementation {
 public:
  FusedNorm() : Implementation({.name = "fused", .compiles = true}) {}

  std::string fingerprint() const override {
    return
#include "kernels/layer_norm/source_hash.inc"
        " " + compiler_version();
  }

  bool supports(const Case& c) const override {
    return AddRmsNorm(c).rows <= std::numeric_limits<std::int32_t>::max() &&
           !row_thread_choices(as_plain_norm(c)).empty();
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    const LayerNorm norm = as_plain_norm(c);
    std::vector<Configuration> found;
    for (const int threads : row_thread_choices(norm)) {
      found.push_back({{"threads", threads}});
      if (norm.backward) {
        found.push_back({{"threads", threads}, {"prefetch", 1}});
      }
    }
    return found;
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override {
    const LayerNorm plain = as_plain_norm(c);
    const std::vector<int> choices = row_thread_choices(plain);
    const auto threads = std::ranges::find(choices, configuration.get("threads"));
    const auto kernel = threads == choices.end()
                            ? std::nullopt
                            : Kernel::load(add_rms_norm_source(c, *threads), c.device, wait);
    if (!kernel) {
      return nullptr;
    }
    const Tiling tiling(plain, *threads);
    if (!plain.backward) {
      return std::make_unique<AddForwardPlan>(c, tiling, *kernel);
    }
    std::optional<Kernel> column_sums;
    if (const AddRmsNorm norm(c); norm.weight_grad.defined()) {
      column_sums = Kernel::load(column_sums_source(norm.weight_grad.dtype), c.device, wait);
      if (!column_sums) {
        return nullptr;
      }
    }
    return std::make_unique<AddBackwardPlan>(c, tiling, configuration.get("prefetch") != 0, *kernel,
                                             column_sums);
  }

  Features features(const Case& c, const Configuration& configuration) const override {
    const std::int64_t threads = std::max<std::int64_t>(1, configuration.get("threads"));
    return {std::log2(static_cast<float>(ceil_div(AddRmsNorm(c).columns, threads))) - 4,
            configuration.get("prefetch") != 0 ? 1.0F : 0.0F};
  }
};

const Registered<FusedNorm> kRegistered(add_rms_norm_ops);

}  // namespace
}  // namespace simmer::kernels
