// Launches the kernels that hold each row of a layer or RMS norm in registers.

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/cuda/kernel.h"
#include "kernels/cuda/prelude.h"
#include "kernels/common/integer_math.h"
#include "kernels/layer_norm/cuda/sources.h"
#include "kernels/layer_norm/cuda/tiling.h"
#include "kernels/common/optional_tensors.h"
#include "references/core/registry.h"
#include "references/support/normalization.h"

namespace simmer::kernels {
namespace {

using namespace normalization;

constexpr int kWarp = 32;

class ForwardPlan final : public Plan {
 public:
  ForwardPlan(LayerNorm norm, const Tiling& tiling, const Kernel& kernel)
      : norm_(std::move(norm)),
        length_(tiling.length),
        kernel_(kernel),
        geometry_{.grid = dim3(ceil_div(norm_.rows, tiling.rows_per_block)),
                  .block = dim3(tiling.threads)} {}

  Outputs run(const Call& call, Memory& memory) const override {
    Outputs outputs;
    void* const out = add_output(outputs, memory, norm_.x);
    void* const mean = norm_.centred ? add_output(outputs, memory, norm_.statistic) : nullptr;
    void* const rstd = add_output(outputs, memory, norm_.statistic);
    const auto in = [&](int input) { return address_of(*call.inputs[input]); };
    kernel_.launch(geometry_, in(LayerNorm::kX), in(LayerNorm::kWeight), in(LayerNorm::kBias), out,
                   mean, rstd, norm_.rows, length_, static_cast<float>(call.scalars[0]));
    return outputs;
  }

 private:
  LayerNorm norm_;
  int length_;
  Kernel kernel_;
  Geometry geometry_;
};

class BackwardPlan final : public Plan {
 public:
  BackwardPlan(LayerNorm norm, const Tiling& tiling, int multiprocessors, bool prefetching,
               const Kernel& kernel, const Kernel& column_sums)
      : norm_(std::move(norm)),
        length_(tiling.length),
        threads_(tiling.threads),
        blocks_(std::min<std::int64_t>(
            ceil_div(norm_.rows, tiling.rows_per_block),
            std::int64_t{multiprocessors} * tiling.blocks_per_multiprocessor())),
        prefetching_(prefetching ? 1 : 0),
        kernel_(kernel),
        column_sums_(column_sums) {}

  Outputs run(const Call& call, Memory& memory) const override {
    Outputs outputs;
    const auto gradient = [&](Gradient of, const TensorSpec& spec) {
      return add_output(outputs, memory, spec, (norm_.mask & of) != 0);
    };
    void* const of_input = gradient(kOfInput, norm_.x);
    void* const of_weight = gradient(kOfWeight, norm_.parameter);
    void* const of_bias = norm_.centred ? gradient(kOfBias, norm_.parameter) : nullptr;
    const int parameters = norm_.centred ? 2 : 1;
    const c10::DataPtr shares =
        norm_.mask == kOfInput
            ? c10::DataPtr()
            : memory.scratch(norm_.columns * blocks_ * parameters * std::int64_t{sizeof(float)});

    const auto in = [&](int input) { return address_of(*call.inputs[input]); };
    kernel_.launch({.grid = dim3(blocks_), .block = dim3(threads_)}, in(LayerNorm::kGrad),
                   in(LayerNorm::kX), in(LayerNorm::kMean), in(LayerNorm::kRstd),
                   in(LayerNorm::kWeight), of_input, shares.get(), norm_.rows, length_,
                   prefetching_);
    if (shares) {
      column_sums_.launch(
          {.grid = dim3(ceil_div(norm_.columns, kWarp), parameters), .block = dim3(kWarp, kWarp)},
          shares.get(), of_weight, of_bias, blocks_, static_cast<int>(norm_.columns));
    }
    return outputs;
  }

 private:
  LayerNorm norm_;
  int length_;
  int threads_;
  int blocks_;
  int prefetching_;
  Kernel kernel_;
  Kernel column_sums_;
};

/// `threads`: how many share a row. `prefetch`: whether a backward pass asks for its next row
/// early.
class Rows final : public Implementation {
 public:
  Rows() : Implementation({.name = "rows", .compiles = true}) {}

  std::string fingerprint() const override {
    return
#include "kernels/layer_norm/source_hash.inc"
        " " + compiler_version();
  }

  bool supports(const Case& c) const override {
    const LayerNorm norm(c);
    return norm.rows <= std::numeric_limits<std::int32_t>::max() &&
           !row_thread_choices(norm).empty();
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    const LayerNorm norm(c);
    std::vector<Configuration> found;
    for (const int threads : row_thread_choices(norm)) {
      if (norm.backward) {
        // Registers keep enough of an fp32 row in flight, but only half as many bytes of a 16-bit
        // one.
        const int likely = norm.x.dtype == at::kFloat ? 0 : 1;
        found.push_back({{"threads", threads}, {"prefetch", likely}});
        found.push_back({{"threads", threads}, {"prefetch", 1 - likely}});
      } else {
        found.push_back({{"threads", threads}});
      }
    }
    return found;
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override {
    const LayerNorm norm(c);
    const std::int64_t threads = configuration.get("threads");
    if (std::ranges::count(row_thread_choices(norm), threads) == 0) {
      return nullptr;
    }
    const Tiling tiling(norm, static_cast<int>(threads));
    const auto kernel =
        Kernel::load(layer_norm_source(norm, static_cast<int>(threads)), c.device, wait);
    if (!kernel) {
      return nullptr;
    }
    if (!norm.backward) {
      return std::make_unique<ForwardPlan>(norm, tiling, *kernel);
    }
    const auto column_sums = Kernel::load(column_sums_source(norm.x.dtype), c.device, wait);
    if (!column_sums) {
      return nullptr;
    }
    return std::make_unique<BackwardPlan>(norm, tiling, target_of(c.device).multiprocessors,
                                          configuration.get("prefetch") != 0, *kernel,
                                          *column_sums);
  }

  Features features(const Case& c, const Configuration& configuration) const override {
    const auto threads = static_cast<float>(configuration.get("threads", 1));
    return {std::log2(static_cast<float>(LayerNorm(c).columns) / threads) - 4,
            configuration.get("prefetch") != 0 ? 1.0F : 0.0F};
  }
};

const Registered<Rows> kRegistered(layer_norm_ops);

}  // namespace

std::vector<int> row_thread_choices(const LayerNorm& norm) {
  constexpr int kMostElements = 32;  // of a thread
  constexpr int kMostThreads = 1024;
  constexpr std::size_t kMostChoices = 3;
  std::vector<int> choices;
  if (norm.columns > std::int64_t{kMostThreads} * kMostElements) {
    return choices;
  }
  // Fewer threads would leave part of each 32-byte sector unused.
  const std::int64_t fewest = 32 / (norm.width * norm.x.element_size());
  for (auto threads = static_cast<int>(fewest); threads <= kMostThreads; threads *= 2) {
    const Tiling tiling(norm, threads);
    if (tiling.elements <= kMostElements && (choices.empty() || threads < 2 * tiling.length)) {
      choices.push_back(threads);
    }
  }
  const auto distance = [&](int threads) {
    constexpr double kBestElements = 15;
    return std::abs(std::log2(static_cast<double>(norm.columns) / threads / kBestElements));
  };
  std::ranges::stable_sort(choices, {}, distance);
  choices.resize(std::min(choices.size(), kMostChoices));
  return choices;
}

KernelSource layer_norm_source(const LayerNorm& norm, int row_threads) {
  const SourceFile forward{
      "forward.cu",
#include "kernels/layer_norm/cuda/forward.cu.inc"
  };
  const SourceFile backward{
      "backward.cu",
#include "kernels/layer_norm/cuda/backward.cu.inc"
  };
  const Tiling tiling(norm, row_threads);
  return {.entry = norm.backward ? "layer_norm_backward" : "layer_norm_forward",
          .prelude = Prelude()
                         .type("T", norm.x.dtype)
                         .constant("kCentred", norm.centred ? 1 : 0)
                         .constant("kWidth", norm.width)
                         .constant("kThreads", tiling.threads)
                         .constant("kRowThreads", row_threads)
                         .constant("kPacks", tiling.packs)
                         .constant("kBlocksPerMultiprocessor", tiling.blocks_per_multiprocessor())
                         .text(),
          .file = norm.backward ? backward : forward,
          .headers = {
              {
                  "kernels/layer_norm/cuda/backward.cuh",
#include "kernels/layer_norm/cuda/backward.cuh.inc"
              },
              {
                  "kernels/layer_norm/cuda/row.cuh",
#include "kernels/layer_norm/cuda/row.cuh.inc"
              },
          }};
}

KernelSource column_sums_source(at::ScalarType dtype) {
  return {.entry = "layer_norm_column_sums",
          .prelude = Prelude().type("T", dtype).text(),
          .file = {
              "column_sums.cu",
#include "kernels/layer_norm/cuda/column_sums.cu.inc"
          }};
}

}  // namespace simmer::kernels
