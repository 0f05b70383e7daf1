// Launches the kernels of add_rms_norm, which hold rows as those of the plain norms do.

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/common/integer_math.h"
#include "kernels/common/optional_tensors.h"
#include "kernels/layer_norm/cuda/tiling.h"
#include "references/ops/add_rms_norm.h"

namespace simmer::kernels::add_rms_norm {
namespace {

/// The plain RMS norm whose tiling the case takes.
LayerNorm as_plain_norm(const Case& c) {
  const AddRmsNorm norm(c);
  LayerNorm plain(
      Case{.op = &op_named("rms_norm"), .inputs = {norm.x, {}, {}}, .attributes = {1, 0}});
  plain.backward = norm.backward;
  plain.width = norm.width;
  return plain;
}

std::string prelude_of(const Case& c, const AddRmsNorm& norm, const NormTiling& tiling) {
  const auto type_of = [&](const TensorSpec& spec) {
    return spec.defined() ? spec.dtype : norm.x.dtype;
  };
  return tiling.prelude(as_plain_norm(c))
      .type("Weight", type_of(c.inputs[AddRmsNorm::kWeight]))
      .type(norm.backward ? "Grad" : "Addend",
            type_of(c.inputs[norm.backward ? AddRmsNorm::kGrad : AddRmsNorm::kAddend]))
      .type("Converted", type_of(norm.converted))
      .constant("kAdds", c.inputs[AddRmsNorm::kAddend].defined())
      .text();
}

Program forward(const Case& c, const NormTiling& tiling) {
  const AddRmsNorm norm(c);
  const auto launch = [=](const Call& call, Memory& memory, const Kernels& kernels) {
    const auto in = [&](int input) { return address_of(*call.inputs[input]); };
    Outputs outputs;
    void* const out = add_output(outputs, memory, norm.converted);
    void* const sum = add_output(outputs, memory, norm.x, in(AddRmsNorm::kAddend) != nullptr);
    void* const rstd = add_output(outputs, memory, norm.rstd);
    kernels[0].launch({.grid = dim3(tiling.steps), .block = dim3(tiling.threads)},
                      in(AddRmsNorm::kX), in(AddRmsNorm::kWeight), in(AddRmsNorm::kAddend), out,
                      sum, rstd, norm.rows, tiling.length, static_cast<float>(call.scalars[0]));
    return outputs;
  };
  const KernelSource source{"add_rms_norm_forward", prelude_of(c, norm, tiling),
                            embedded("kernels/add_rms_norm/forward.cu")};
  return launching({source}, launch);
}

/// Whole waves of blocks. A thread adds up its rows' terms of the weight's gradient one by one, and
/// in an fp32 result the error of a long chain would exceed that of stock's sum.
int backward_blocks(const AddRmsNorm& norm, const NormTiling& tiling, c10::Device device) {
  constexpr int kLongestChain = 16;
  const std::int64_t fewest =
      norm.weight_grad.dtype == at::kFloat ? ceil_div(tiling.steps, kLongestChain) : 1;
  return static_cast<int>(std::min(tiling.steps, round_up(fewest, tiling.wave(device))));
}

Program backward(const Case& c, const NormTiling& tiling, int prefetching) {
  const AddRmsNorm norm(c);
  const int blocks = backward_blocks(norm, tiling, c.device);
  const Geometry of_sums = column_sums_geometry(norm.columns, 1);
  const auto launch = [=](const Call& call, Memory& memory, const Kernels& kernels) {
    Outputs outputs;
    const auto add = [&](const TensorSpec& spec) {
      return add_output(outputs, memory, spec, spec.defined());
    };
    void* const of_x = add(norm.x);
    void* const of_weight = add(norm.weight_grad);
    void* const copy = add(norm.converted);
    const c10::DataPtr shares =
        norm.weight_grad.defined()
            ? memory.scratch(norm.columns * blocks * std::int64_t{sizeof(float)})
            : c10::DataPtr();

    const auto in = [&](int input) { return address_of(*call.inputs[input]); };
    kernels[0].launch({.grid = dim3(blocks), .block = dim3(tiling.threads)}, in(AddRmsNorm::kX),
                      in(AddRmsNorm::kWeight), in(AddRmsNorm::kAddend), in(AddRmsNorm::kGrad),
                      in(AddRmsNorm::kRstd), of_x, copy, shares.get(), norm.rows, tiling.length,
                      prefetching);
    if (norm.weight_grad.defined()) {
      kernels[1].launch(of_sums, shares.get(), of_weight, static_cast<void*>(nullptr), blocks,
                        static_cast<int>(norm.columns));
    }
    return outputs;
  };
  std::vector<KernelSource> sources{{"add_rms_norm_backward", prelude_of(c, norm, tiling),
                                     embedded("kernels/add_rms_norm/backward.cu")}};
  if (norm.weight_grad.defined()) {
    sources.push_back(column_sums_source(norm.weight_grad.dtype));
  }
  return launching(std::move(sources), launch);
}

/// `threads`: how many share a row. `prefetch`: whether a backward pass asks for its next row
/// early.
class Fused final : public JitImplementation {
 public:
  Fused() : JitImplementation(__FILE__, {.name = "fused", .compiles = true}) {}

  bool supports(const Case& c) const override {
    return AddRmsNorm(c).rows <= std::numeric_limits<std::int32_t>::max() &&
           !NormTiling::choices(as_plain_norm(c)).empty();
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    const LayerNorm norm = as_plain_norm(c);
    std::vector<Configuration> found;
    for (const int threads : NormTiling::choices(norm)) {
      found.push_back({{"threads", threads}});
      if (norm.backward) {
        found.push_back({{"threads", threads}, {"prefetch", 1}});
      }
    }
    return found;
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const LayerNorm plain = as_plain_norm(c);
    const auto tiling = NormTiling::of(plain, configuration);
    if (!tiling) {
      return {};
    }
    return plain.backward ? backward(c, *tiling, configuration.get("prefetch") != 0)
                          : forward(c, *tiling);
  }

  Features features(const Case& c, const Configuration& configuration) const override {
    const std::int64_t threads = std::max<std::int64_t>(1, configuration.get("threads"));
    return {std::log2(static_cast<float>(ceil_div(AddRmsNorm(c).columns, threads))) - 4,
            configuration.get("prefetch") != 0 ? 1.0F : 0.0F};
  }
};

const Registered<Fused> kRegistered({"add_rms_norm", "add_rms_norm_backward"});

}  // namespace
}  // namespace simmer::kernels::add_rms_norm
