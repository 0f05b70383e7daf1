#include "kernels/convolution/route.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <fmt/format.h>

#include <algorithm>

#include "kernels/common/integer_math.h"

namespace simmer::kernels::convolution {
namespace {

constexpr int kTile = 64;
constexpr int kThreads = 256;

at::MemoryFormat format_of(bool channels_last) {
  return channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
}

}  // namespace

KernelSource Route::source(const Convolution& conv) {
  Prelude prelude;
  prelude.type("Element", conv.input.dtype).constant("kTile", kTile).constant("kThreads", kThreads);
  KernelSource source{"transpose", prelude.text(), embedded("kernels/convolution/transpose.cu")};
  // A backward pass may add with atomics, so no trial could check its bits.
  if (!conv.is_backward() && !conv.channels_last && conv.input.is_contiguous()) {
    source.ports = {Convolution::kInput};
    source.rereads = false;
  }
  return source;
}

Outputs Route::run(const Call& call, Memory& memory) const {
  const at::Tensor& input = *call.inputs[Convolution::kInput];
  const at::Tensor& weight = *call.inputs[Convolution::kWeight];
  if (!conv_.is_backward()) {
    const at::Tensor result =
        arranged(forward(input, weight, memory), conv_.channels_last, memory, conv_.filters());
    const at::Tensor& bias = *call.inputs[Convolution::kBias];
    return {bias.defined() ? result.add_(bias.reshape({1, -1, 1, 1})) : result};
  }
  const at::Tensor& gradient = *call.inputs[Convolution::kGradient];
  const Outputs found = backward(input, weight, gradient, memory);
  Outputs results(conv_.wanted.size());
  if (conv_.wanted[0]) {
    results[0] = arranged(found[0], conv_.channels_last, memory, conv_.channels());
  }
  if (conv_.wanted[1]) {
    results[1] = arranged(found[1].narrow(0, 0, conv_.filters()), conv_.channels_last, memory,
                          weight.size(1));
  }
  if (conv_.wanted[2]) {
    results[2] = gradient.sum({0, 2, 3});
  }
  return results;
}

at::Tensor Route::incoming(const at::Tensor& input, Memory& memory,
                           std::optional<std::int64_t> channels) const {
  const auto arrange = [&](Memory& given) {
    return Outputs{arranged(input, true, given, channels)};
  };
  if (!input.is_contiguous() || input.is_contiguous(at::MemoryFormat::ChannelsLast)) {
    return arrange(memory)[0];
  }
  const std::array inputs{&input};
  return offer(transpose_, {inputs}, memory, arrange)[0];
}

at::Tensor Route::arranged(const at::Tensor& tensor, bool channels_last, Memory& memory,
                           std::optional<std::int64_t> channels) const {
  const std::int64_t had = tensor.size(1);
  c10::DimVector sizes(tensor.sizes());
  sizes[1] = channels.value_or(had);
  const TensorSpec spec = Convolution::dense(tensor.scalar_type(), sizes, channels_last);
  if (sizes[1] == had && tensor.is_contiguous(format_of(channels_last))) {
    // Torch tells the layouts apart by the strides of one-element dimensions too.
    return tensor.strides() == c10::IntArrayRef(spec.strides)
               ? tensor
               : tensor.as_strided(sizes, spec.strides);
  }
  at::Tensor copy = memory.output(spec);
  if (!tensor.is_contiguous(format_of(!channels_last))) {
    const std::int64_t common = std::min(had, sizes[1]);
    (sizes[1] > had ? copy.zero_() : copy).narrow(1, 0, common).copy_(tensor.narrow(1, 0, common));
    return copy;
  }
  const auto pixels = static_cast<int>(sizes[2] * sizes[3]);
  std::array<int, 2> from{pixels, static_cast<int>(had)};
  std::array<int, 2> to{static_cast<int>(sizes[1]), pixels};
  if (channels_last) {
    std::ranges::reverse(from);
    std::ranges::reverse(to);
  }
  const std::int64_t tiles = sizes[0] * ceil_div(to[0], kTile) * ceil_div(to[1], kTile);
  transpose_.launch({.grid = dim3(tiles), .block = dim3(kThreads)}, tensor.const_data_ptr(),
                    copy.mutable_data_ptr(), from[0], from[1], to[0], to[1], Ports());
  return copy;
}

std::string RouteImplementation::fingerprint() const {
  return fmt::format("{} cudnn {}", JitImplementation::fingerprint(),
                     at::detail::getCUDAHooks().versionRuntimeCuDNN());
}

Program RouteImplementation::program(const Case& c, const Configuration& configuration) const {
  if (std::ranges::count(configurations(c), configuration) == 0) {
    return {};
  }
  return {{Route::source(Convolution(c))},
          [&](const Kernels& kernels) { return route(Convolution(c), kernels[0], configuration); },
          true};
}

}  // namespace simmer::kernels::convolution
