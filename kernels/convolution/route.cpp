#include "kernels/convolution/route.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "kernels/common/integer_math.h"
#include "kernels/common/optional_tensors.h"
#include "kernels/convolution/matrices.cuh"

namespace simmer::kernels::convolution {
namespace {

constexpr int kTile = 64;
constexpr int kThreads = 256;

bool lies(const at::Tensor& tensor, bool channels_last) {
  return tensor.is_contiguous(Convolution::format(tensor.dim(), channels_last));
}

Matrices matrices_of(const at::Tensor& images, bool channels_last) {
  const std::int64_t channels = images.size(1);
  const std::int64_t pixels = images.numel() / images.size(0) / channels;
  const std::int64_t columns = channels_last ? channels : pixels;
  return {static_cast<unsigned>(channels_last ? pixels : channels), static_cast<unsigned>(columns),
          static_cast<int>(
              std::gcd(columns, alignment_of(first_byte(images)) / images.element_size()))};
}

}  // namespace

KernelSource Route::source(const Convolution& conv) {
  Prelude prelude;
  prelude.type("Element", conv.input.dtype).constant("kTile", kTile).constant("kThreads", kThreads);
  KernelSource source{"transpose", prelude.text(), embedded("kernels/convolution/transpose.cu")};
  // A backward pass may add with atomics, so no trial could check its bits.
  if (!conv.is_backward() && conv.directions == 2 && !conv.channels_last &&
      conv.input.is_contiguous()) {
    source.ports = {Convolution::kInput};
    source.rereads = false;
  }
  return source;
}

Outputs Route::convolve(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& third,
                        Memory& memory) const {
  const bool last = conv().channels_last;
  if (!conv().is_backward()) {
    const at::Tensor found = forward(input, weight, memory);
    if (third.defined() && !last && !lies(found, false) && lies(found, true)) {
      return {transposed(found, false, memory, conv().filters(), third.contiguous())};
    }
    return {Convolution::with_bias(arranged(found, last, memory, conv().filters()), third)};
  }
  const Outputs found = backward(input, weight, third, memory);
  Outputs results(conv().wanted.size());
  if (conv().wanted[0]) {
    results[0] = arranged(found[0], last, memory, conv().channels());
  }
  if (conv().wanted[1]) {
    results[1] = arranged(found[1].narrow(0, 0, weight.size(0)), last, memory, weight.size(1));
  }
  if (conv().wanted[2]) {
    results[2] = Convolution::bias_gradient(third);
  }
  return results;
}

at::Tensor Route::incoming(const at::Tensor& input, Memory& memory,
                           std::optional<std::int64_t> channels) const {
  const auto arrange = [&](Memory& given) {
    return Outputs{arranged(input, true, given, channels)};
  };
  if (!lies(input, false) || lies(input, true)) {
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
  if (sizes[1] == had && lies(tensor, channels_last)) {
    // Torch tells the layouts apart by the strides of one-element dimensions too.
    return tensor.strides() == c10::IntArrayRef(spec.strides)
               ? tensor
               : tensor.as_strided(sizes, spec.strides);
  }
  if (lies(tensor, !channels_last)) {
    return transposed(tensor, channels_last, memory, sizes[1]);
  }
  at::Tensor copy = memory.output(spec);
  const std::int64_t common = std::min(had, sizes[1]);
  (sizes[1] > had ? copy.zero_() : copy).narrow(1, 0, common).copy_(tensor.narrow(1, 0, common));
  return copy;
}

at::Tensor Route::transposed(const at::Tensor& tensor, bool channels_last, Memory& memory,
                             std::int64_t channels, const at::Tensor& bias) const {
  c10::DimVector sizes(tensor.sizes());
  sizes[1] = channels;
  at::Tensor copy = memory.output(Convolution::dense(tensor.scalar_type(), sizes, channels_last));
  const Matrices to = matrices_of(copy, channels_last);
  const std::int64_t tiles = sizes[0] * ceil_div(to.rows, kTile) * ceil_div(to.columns, kTile);
  transpose_.launch({.grid = dim3(tiles), .block = dim3(kThreads)}, tensor.const_data_ptr(),
                    address_of(bias), copy.mutable_data_ptr(), matrices_of(tensor, !channels_last),
                    to, Ports());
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
