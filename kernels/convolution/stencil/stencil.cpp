// Depthwise convolutions. Torch's kernels load every tap anew for each output, and cuDNN's take
// only channels-last data and are compiled for each shape.

#include <utility>

#include "kernels/common/integer_math.h"
#include "kernels/common/optional_tensors.h"
#include "kernels/convolution/plan.h"
#include "kernels/convolution/stencil/tiling.h"
#include "kernels/cuda/jit.h"

namespace simmer::kernels::stencil {
namespace {

class StencilPlan final : public ConvolutionPlan {
 public:
  StencilPlan(const Case& c, const StencilTiling& tiling, Kernels kernels)
      : ConvolutionPlan(Convolution(c)),
        kernels_(std::move(kernels)),
        shape_(tiling.shape(std::int64_t{StencilTiling::kThreads} *
                            kernels_.front().resident_blocks(StencilTiling::kThreads) *
                            target_of(c.device).multiprocessors)),
        geometry_{.grid = dim3(tiling.blocks(shape_)), .block = dim3(StencilTiling::kThreads)},
        shares_(static_cast<unsigned>(tiling.shares(shape_))) {}

 private:
  Outputs convolve(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& third,
                   Memory& memory) const override {
    return conv().is_backward()
               ? backward(arranged(input), weight.contiguous(), arranged(third), memory)
               : forward(arranged(input), weight.contiguous(), third, memory);
  }

  at::Tensor arranged(const at::Tensor& tensor) const {
    return tensor.contiguous(conv().channels_last ? at::MemoryFormat::ChannelsLast
                                                  : at::MemoryFormat::Contiguous);
  }

  TensorSpec dense(c10::IntArrayRef sizes) const {
    return Convolution::dense(conv().input.dtype, sizes, conv().channels_last);
  }

  Outputs forward(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& given_bias,
                  Memory& memory) const {
    const at::Tensor bias = given_bias.defined() ? given_bias.contiguous() : given_bias;
    Outputs results;
    void* const output = add_output(results, memory, dense(conv().output_sizes));
    kernels_[0].launch(geometry_, address_of(input), address_of(weight), address_of(bias), output,
                       shape_);
    return results;
  }

  Outputs backward(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& gradient,
                   Memory& memory) const {
    constexpr unsigned kSquare = 32;
    const std::int64_t channels = conv().channels();
    Outputs results;
    void* const of_input = add_output(results, memory, dense(conv().input.sizes), conv().wanted[0]);
    void* const of_weight =
        add_output(results, memory, dense(conv().weight.sizes), conv().wanted[1]);
    void* const of_bias = add_output(
        results, memory, TensorSpec::contiguous(conv().input.dtype, {channels}), conv().wanted[2]);
    const bool has_totals = kernels_.size() > 1;
    const std::int64_t slots = (conv().weight.numel() / channels) + 1;
    const c10::DataPtr shares =
        has_totals ? memory.scratch(shares_ * slots * channels * std::int64_t{sizeof(float)})
                   : c10::DataPtr();
    kernels_[0].launch(geometry_, address_of(input), address_of(weight), address_of(gradient),
                       of_input, shares.get(), shape_);
    if (has_totals) {
      kernels_[1].launch(
          {.grid = dim3(ceil_div(channels, kSquare), slots), .block = dim3(kSquare, kSquare)},
          shares.get(), of_weight, of_bias, shares_, shape_.channels);
    }
    return results;
  }

  Kernels kernels_;
  StencilShape shape_;
  Geometry geometry_;
  unsigned shares_;
};

class Stencil final : public JitImplementation {
 public:
  Stencil() : JitImplementation(__FILE__, {.name = "stencil", .compiles = true}) {}

  bool supports(const Case& c) const override { return StencilTiling::suits(Convolution(c)); }

  std::vector<Configuration> configurations(const Case& c) const override {
    return StencilTiling::promising(Convolution(c));
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const auto tiling = StencilTiling::of(Convolution(c), configuration);
    if (!tiling) {
      return {};
    }
    return {tiling->sources(), [&c, tiling = *tiling](const Kernels& kernels) {
              return std::make_unique<StencilPlan>(c, tiling, kernels);
            }};
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    const auto scale = [&](const char* name) { return log2_parameter(configuration, name) / 2; };
    return {scale("rows"), scale("columns"), scale("channels")};
  }
};

const Registered<Stencil> kRegistered({"convolution"});

}  // namespace
}  // namespace simmer::kernels::stencil
