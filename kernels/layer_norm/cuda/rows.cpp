// Launches the kernels that hold each row of a layer or RMS norm in registers.

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/common/optional_tensors.h"
#include "kernels/layer_norm/cuda/tiling.h"
#include "references/support/normalization.h"

namespace simmer::kernels::layer_norm {
namespace {

using namespace normalization;

Program forward(const LayerNorm& norm, const NormTiling& tiling) {
  const Geometry geometry{.grid = dim3(tiling.steps), .block = dim3(tiling.threads)};
  const auto launch = [=](const Call& call, Memory& memory, const Kernels& kernels) {
    Outputs outputs;
    void* const out = add_output(outputs, memory, norm.x);
    void* const mean = norm.centred ? add_output(outputs, memory, norm.statistic) : nullptr;
    void* const rstd = add_output(outputs, memory, norm.statistic);
    const auto in = [&](int input) { return address_of(*call.inputs[input]); };
    kernels[0].launch(geometry, in(LayerNorm::kX), in(LayerNorm::kWeight), in(LayerNorm::kBias),
                      out, mean, rstd, norm.rows, tiling.length,
                      static_cast<float>(call.scalars[0]), Ports());
    return outputs;
  };
  const KernelSource source{"layer_norm_forward", tiling.prelude(norm).text(),
                            embedded("kernels/layer_norm/cuda/forward.cu"),
                            chain::Ports{LayerNorm::kX, 0, norm.x.dtype}, false};
  return launching({source}, launch);
}

Program backward(const LayerNorm& norm, const NormTiling& tiling, int blocks, int prefetching) {
  const int parameters = norm.centred ? 2 : 1;
  const Geometry of_sums = column_sums_geometry(norm.columns, parameters);
  const auto launch = [=](const Call& call, Memory& memory, const Kernels& kernels) {
    Outputs outputs;
    const auto gradient = [&](Gradient of, const TensorSpec& spec) {
      return add_output(outputs, memory, spec, (norm.mask & of) != 0);
    };
    void* const of_input = gradient(kOfInput, norm.x);
    void* const of_weight = gradient(kOfWeight, norm.parameter);
    void* const of_bias = norm.centred ? gradient(kOfBias, norm.parameter) : nullptr;
    const c10::DataPtr shares =
        norm.mask == kOfInput
            ? c10::DataPtr()
            : memory.scratch(norm.columns * blocks * parameters * std::int64_t{sizeof(float)});

    const auto in = [&](int input) { return address_of(*call.inputs[input]); };
    kernels[0].launch({.grid = dim3(blocks), .block = dim3(tiling.threads)}, in(LayerNorm::kGrad),
                      in(LayerNorm::kX), in(LayerNorm::kMean), in(LayerNorm::kRstd),
                      in(LayerNorm::kWeight), of_input, shares.get(), norm.rows, tiling.length,
                      prefetching, Ports());
    if (shares) {
      kernels[1].launch(of_sums, shares.get(), of_weight, of_bias, blocks,
                        static_cast<int>(norm.columns));
    }
    return outputs;
  };
  const chain::Ports ports = (norm.mask & kOfInput) != 0
                                 ? chain::Ports{LayerNorm::kGrad, 0, norm.x.dtype}
                                 : chain::Ports{LayerNorm::kGrad};
  const KernelSource source{"layer_norm_backward", tiling.prelude(norm).text(),
                            embedded("kernels/layer_norm/cuda/backward.cu"), ports, false};
  return launching({source, column_sums_source(norm.x.dtype)}, launch);
}

/// `threads`: how many share a row. `prefetch`: whether a backward pass asks for its next row
/// early.
class Rows final : public JitImplementation {
 public:
  Rows() : JitImplementation(__FILE__, {.name = "rows", .compiles = true, .anchors = true}) {}

  bool supports(const Case& c) const override {
    const LayerNorm norm(c);
    return norm.rows <= std::numeric_limits<std::int32_t>::max() &&
           !NormTiling::choices(norm).empty();
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    const LayerNorm norm(c);
    std::vector<Configuration> found;
    for (const int threads : NormTiling::choices(norm)) {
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

  Program program(const Case& c, const Configuration& configuration) const override {
    const LayerNorm norm(c);
    const auto tiling = NormTiling::of(norm, configuration);
    if (!tiling) {
      return {};
    }
    return norm.backward ? backward(norm, *tiling, std::min(tiling->steps, tiling->wave(c.device)),
                                    configuration.get("prefetch") != 0)
                         : forward(norm, *tiling);
  }

  Features features(const Case& c, const Configuration& configuration) const override {
    const auto threads = static_cast<float>(configuration.get("threads", 1));
    return {std::log2(static_cast<float>(LayerNorm(c).columns) / threads) - 4,
            configuration.get("prefetch") != 0 ? 1.0F : 0.0F};
  }
};

const Registered<Rows> kRegistered({"layer_norm", "layer_norm_backward", "rms_norm",
                                    "rms_norm_backward"});

}  // namespace
}  // namespace simmer::kernels::layer_norm
