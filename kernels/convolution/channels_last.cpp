// Convolutions through cuDNN with channels last, filled up to whole chunks if need be.
//
// Its tensor-core kernels take only that form, and it converts anew for each of a backward pass's
// two gradients. A depthwise convolution reaches cuDNN at all only in that layout.

#include <ATen/ops/constant_pad_nd.h>

#include <limits>

#include "kernels/common/integer_math.h"
#include "kernels/convolution/route.h"
#include "kernels/convolution/stencil/tiling.h"

namespace simmer::kernels::convolution {
namespace {

class ChannelsLastRoute final : public Route {
 public:
  ChannelsLastRoute(const Convolution& conv, const Kernel& transpose, std::int64_t multiple)
      : Route(conv, transpose),
        channels_(round_up(conv.channels(), multiple)),
        filters_(round_up(conv.filters(), multiple)) {}

 private:
  at::Tensor filters_of(const at::Tensor& weight, Memory& memory) const {
    const std::int64_t outer = conv().transposed ? channels_ : filters_;
    const std::int64_t inner = conv().transposed ? filters_ : channels_ / conv().groups;
    c10::DimVector padding(2 * weight.dim(), 0);
    padding.back() = outer - weight.size(0);
    return arranged(padding.back() == 0 ? weight : at::constant_pad_nd(weight, padding), true,
                    memory, inner);
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& weight,
                     Memory& memory) const override {
    const at::Tensor last = incoming(input, memory, channels_);
    return conv().forward(last, filters_of(weight, memory));
  }

  Outputs backward(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& gradient,
                   Memory& memory) const override {
    return conv().backward(arranged(input, true, memory, channels_), filters_of(weight, memory),
                           arranged(gradient, true, memory, filters_),
                           {conv().wanted[0], conv().wanted[1], false});
  }

  std::int64_t channels_;
  std::int64_t filters_;
};

class ChannelsLast final : public RouteImplementation {
 public:
  ChannelsLast() : RouteImplementation("channels_last") {}

  // cuDNN takes over a second to compile a depthwise kernel, and the stencil is faster still.
  bool supports(const Case& c) const override {
    const Convolution conv(c);
    return !conv.channels_last && !StencilTiling::suits(conv);
  }

 private:
  std::unique_ptr<Plan> route(const Convolution& conv, const Kernel& transpose,
                              const Configuration& /*configuration*/) const override {
    return std::make_unique<ChannelsLastRoute>(conv, transpose, 1);
  }
};

class PaddedChannels final : public RouteImplementation {
 public:
  PaddedChannels() : RouteImplementation("padded") {}

  bool supports(const Case& c) const override {
    const Convolution conv(c);
    const std::int64_t chunk = kFullAlignment / conv.input.element_size();
    const std::int64_t channels = round_up(conv.channels(), chunk);
    const std::int64_t filters = round_up(conv.filters(), chunk);
    const std::int64_t largest = std::max(conv.input.numel() / conv.channels() * channels,
                                          conv.input.sizes[0] * filters * conv.output_pixels());
    return conv.groups == 1 && (channels != conv.channels() || filters != conv.filters()) &&
           largest <= std::numeric_limits<std::int32_t>::max();
  }

  // cuDNN has kernels of their own for images of four channels.
  std::vector<Configuration> configurations(const Case& c) const override {
    const Convolution conv(c);
    std::vector<Configuration> found{{{"multiple", kFullAlignment / conv.input.element_size()}}};
    if (conv.channels() < 4 && conv.input.dtype != at::kFloat) {
      found.push_back({{"multiple", 4}});
    }
    return found;
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {static_cast<float>(configuration.get("multiple") == 4)};
  }

 private:
  std::unique_ptr<Plan> route(const Convolution& conv, const Kernel& transpose,
                              const Configuration& configuration) const override {
    return std::make_unique<ChannelsLastRoute>(conv, transpose, configuration.get("multiple"));
  }
};

const Registered<ChannelsLast> kChannelsLast({"convolution"});
const Registered<PaddedChannels> kPadded({"convolution"});

}  // namespace
}  // namespace simmer::kernels::convolution
