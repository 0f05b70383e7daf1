// Depthwise convolutions through torch's own kernels, where stock takes cuDNN's.

#include <ATen/ops/_conv_depthwise2d.h>

#include "kernels/convolution/route.h"
#include "kernels/convolution/stencil/tiling.h"

namespace at::native {

// Exported, but neither an op nor declared in a header.
std::tuple<Tensor, Tensor> conv_depthwise2d_backward_cuda(const Tensor& gradient,
                                                          const Tensor& input, const Tensor& weight,
                                                          IntArrayRef kernel, IntArrayRef stride,
                                                          IntArrayRef padding, IntArrayRef dilation,
                                                          std::array<bool, 2> wanted);

}  // namespace at::native

namespace simmer::kernels::convolution {
namespace {

class DepthwiseRoute final : public Route {
 public:
  using Route::Route;

 private:
  at::Tensor forward(const at::Tensor& input, const at::Tensor& weight,
                     Memory& memory) const override {
    return at::_conv_depthwise2d(arranged(input, false, memory), arranged(weight, false, memory),
                                 conv().kernel(), std::nullopt, conv().stride, conv().padding,
                                 conv().dilation);
  }

  Outputs backward(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& gradient,
                   Memory& memory) const override {
    const auto [of_input, of_weight] = at::native::conv_depthwise2d_backward_cuda(
        arranged(gradient, false, memory), arranged(input, false, memory),
        arranged(weight, false, memory), conv().kernel(), conv().stride, conv().padding,
        conv().dilation, {conv().wanted[0], conv().wanted[1]});
    return {of_input, of_weight};
  }
};

class Depthwise final : public RouteImplementation {
 public:
  Depthwise() : RouteImplementation("depthwise") {}

  bool supports(const Case& c) const override {
    const Convolution conv(c);
    return conv.is_planar() && conv.is_depthwise() &&
           (conv.channels_last || conv.input.dtype == at::kHalf) && !StencilTiling::suits(conv);
  }

 private:
  std::unique_ptr<Plan> route(const Convolution& conv, const Kernel& transpose,
                              const Configuration& /*configuration*/) const override {
    return std::make_unique<DepthwiseRoute>(conv, transpose);
  }
};

const Registered<Depthwise> kDepthwise({"convolution"});

}  // namespace
}  // namespace simmer::kernels::convolution
