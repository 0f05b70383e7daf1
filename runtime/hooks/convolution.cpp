#include "references/ops/convolution.h"

#include <ATen/ops/convolution_backward_ops.h>
#include <ATen/ops/convolution_ops.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "runtime/hooks/hooks.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using c10::DispatchKeySet;
using c10::SymInt;
using c10::SymIntArrayRef;

struct Window {
  SymIntArrayRef stride;
  SymIntArrayRef padding;
  SymIntArrayRef dilation;
  bool transposed;
  SymIntArrayRef output_padding;
  const SymInt& groups;
};

/// -1, which no case accepts, for a symbolic value.
std::int64_t value_of(const SymInt& value) { return value.maybe_as_int().value_or(-1); }

/// One value stands for both dimensions.
bool is_pair(SymIntArrayRef values) { return values.size() == 1 || values.size() == 2; }

bool served(const Op& op, DispatchKeySet keys, const std::array<const Tensor*, 3>& inputs,
            const Window& window, std::int64_t wanted, Outputs& outputs) {
  const auto& [stride, padding, dilation, transposed, output_padding, groups] = window;
  const Tensor& input = *inputs[Convolution::kInput];
  if (backend_of(keys) != c10::DispatchKey::CUDA || !wants(c10::DispatchKey::CUDA) || transposed ||
      !input.defined() || input.dim() != 4 ||
      !std::ranges::all_of(std::array{stride, padding, dilation, output_padding}, is_pair) ||
      value_of(output_padding.front()) != 0 || value_of(output_padding.back()) != 0 ||
      !Convolution::may_be_tuned()) {
    return false;
  }
  Convolution::Attributes attributes{value_of(stride.front()),   value_of(stride.back()),
                                     value_of(padding.front()),  value_of(padding.back()),
                                     value_of(dilation.front()), value_of(dilation.back()),
                                     value_of(groups),           wanted};
  Convolution::read_settings(input.scalar_type(), attributes);
  return serve(op, {inputs, {}, attributes, {}}, outputs);
}

Tensor forward(DispatchKeySet keys, const Tensor& input, const Tensor& weight,
               const std::optional<Tensor>& bias, SymIntArrayRef stride, SymIntArrayRef padding,
               SymIntArrayRef dilation, bool transposed, SymIntArrayRef output_padding,
               SymInt groups) {
  keys = below_hook(keys);
  const Tensor none;
  Outputs outputs;
  if (served(convolution_op(), keys, {&input, &weight, bias ? &*bias : &none},
             {stride, padding, dilation, transposed, output_padding, groups}, 0, outputs)) {
    return std::move(outputs[0]);
  }
  return at::_ops::convolution::redispatch(keys, input, weight, bias, stride, padding, dilation,
                                           transposed, output_padding, std::move(groups));
}

std::tuple<Tensor, Tensor, Tensor> backward(DispatchKeySet keys, const Tensor& gradient,
                                            const Tensor& input, const Tensor& weight,
                                            at::OptionalSymIntArrayRef bias_sizes,
                                            SymIntArrayRef stride, SymIntArrayRef padding,
                                            SymIntArrayRef dilation, bool transposed,
                                            SymIntArrayRef output_padding, SymInt groups,
                                            std::array<bool, 3> wanted) {
  keys = below_hook(keys);
  const int bits = (wanted[0] ? 1 : 0) | (wanted[1] ? 2 : 0) | (wanted[2] ? 4 : 0);
  Outputs outputs;
  if (served(convolution_backward_op(), keys, {&input, &weight, &gradient},
             {stride, padding, dilation, transposed, output_padding, groups}, bits, outputs)) {
    return {std::move(outputs[0]), std::move(outputs[1]), std::move(outputs[2])};
  }
  return at::_ops::convolution_backward::redispatch(keys, gradient, input, weight, bias_sizes,
                                                    stride, padding, dilation, transposed,
                                                    output_padding, std::move(groups), wanted);
}

const Hooks kHooks(c10::DispatchKey::BackendSelect, [](torch::Library& aten) {
  aten.impl("convolution", TORCH_FN(forward));
  aten.impl("convolution_backward", TORCH_FN(backward));
});

}  // namespace
}  // namespace simmer::runtime
