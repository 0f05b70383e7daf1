#include "references/ops/pooling.h"

#include <ATen/ops/avg_pool2d_backward_ops.h>
#include <ATen/ops/max_pool2d_with_indices_backward_ops.h>

#include <array>

#include "runtime/hooks/hooks.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

using at::IntArrayRef;
using at::Tensor;
using c10::DispatchKeySet;

/// Each of the lists has one value for both directions, or one for each.
struct Window {
  IntArrayRef size;
  IntArrayRef stride;  // or is empty, for the size
  IntArrayRef pad;
  bool ceil = false;
  bool counts_pad = false;
};

bool is_pair(IntArrayRef values) { return values.size() == 1 || values.size() == 2; }

bool served(const Op& op, DispatchKeySet keys, std::span<const Tensor* const> inputs,
            const Window& window, Outputs& outputs) {
  const IntArrayRef stride = window.stride.empty() ? window.size : window.stride;
  if (backend_of(keys) != c10::DispatchKey::CUDA || !wants(c10::DispatchKey::CUDA) ||
      !is_pair(window.size) || !is_pair(stride) || !is_pair(window.pad)) {
    return false;
  }
  const Pooling::Attributes attributes{
      window.size.front(), window.size.back(), stride.front(),      stride.back(),
      window.pad.front(),  window.pad.back(),  window.ceil ? 1 : 0, window.counts_pad ? 1 : 0};
  return serve(op, {inputs, {}, attributes}, outputs);
}

Tensor max_backward(DispatchKeySet keys, const Tensor& gradient, const Tensor& x, IntArrayRef size,
                    IntArrayRef stride, IntArrayRef pad, IntArrayRef dilation, bool ceil,
                    const Tensor& indices) {
  keys = below_hook(keys);
  Outputs outputs;
  return is_pair(dilation) && dilation.front() == 1 && dilation.back() == 1 &&
                 served(max_pool2d_backward_op(), keys, std::array{&gradient, &x, &indices},
                        {size, stride, pad, ceil}, outputs)
             ? std::move(outputs[0])
             : at::_ops::max_pool2d_with_indices_backward::redispatch(
                   keys, gradient, x, size, stride, pad, dilation, ceil, indices);
}

Tensor average_backward(DispatchKeySet keys, const Tensor& gradient, const Tensor& x,
                        IntArrayRef size, IntArrayRef stride, IntArrayRef pad, bool ceil,
                        bool counts_pad, std::optional<std::int64_t> divisor) {
  keys = below_hook(keys);
  Outputs outputs;
  return !divisor && served(avg_pool2d_backward_op(), keys, std::array{&gradient, &x},
                            {size, stride, pad, ceil, counts_pad}, outputs)
             ? std::move(outputs[0])
             : at::_ops::avg_pool2d_backward::redispatch(keys, gradient, x, size, stride, pad, ceil,
                                                         counts_pad, divisor);
}

const Hooks kHooks(c10::DispatchKey::BackendSelect, [](torch::Library& aten) {
  aten.impl("max_pool2d_with_indices_backward", TORCH_FN(max_backward));
  aten.impl("avg_pool2d_backward", TORCH_FN(average_backward));
});

}  // namespace
}  // namespace simmer::runtime
