#include "references/ops/softmax.h"

#include <ATen/ops/_log_softmax_backward_data_ops.h>
#include <ATen/ops/_log_softmax_ops.h>
#include <ATen/ops/_softmax_backward_data_ops.h>
#include <ATen/ops/_softmax_ops.h>

#include <array>

#include "runtime/hooks/hooks.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using c10::DispatchKeySet;
using OpGetter = const Op& (*)();

/// Below this, stock's one launch is the whole cost.
constexpr std::int64_t kFewestElements = 1 << 18;

bool served(OpGetter op, DispatchKeySet keys, std::span<const Tensor* const> inputs,
            std::int64_t dim, bool half_to_float, Outputs& outputs) {
  const Tensor& first = *inputs[0];
  const std::array<std::int64_t, 1> attributes{half_to_float};
  return backend_of(keys) == c10::DispatchKey::CUDA && has_enough(first.numel(), kFewestElements) &&
         (dim == -1 || dim == first.dim() - 1) && wants(c10::DispatchKey::CUDA) &&
         serve(op(), {inputs, {}, attributes, {}}, outputs);
}

template <OpGetter kOp, typename Stock>
Tensor forward(DispatchKeySet keys, const Tensor& input, std::int64_t dim, bool half_to_float) {
  keys = below_hook(keys);
  Outputs outputs;
  return served(kOp, keys, std::array{&input}, dim, half_to_float, outputs)
             ? std::move(outputs[0])
             : Stock::redispatch(keys, input, dim, half_to_float);
}

template <OpGetter kOp, typename Stock>
Tensor backward(DispatchKeySet keys, const Tensor& cotangent, const Tensor& result,
                std::int64_t dim, at::ScalarType input_dtype) {
  keys = below_hook(keys);
  const bool converts = input_dtype != cotangent.scalar_type();
  Outputs outputs;
  return (!converts || input_dtype == at::kHalf) &&
                 served(kOp, keys, std::array{&cotangent, &result}, dim, converts, outputs)
             ? std::move(outputs[0])
             : Stock::redispatch(keys, cotangent, result, dim, input_dtype);
}

const Hooks kHooks(c10::DispatchKey::BackendSelect, [](torch::Library& aten) {
  namespace stock = at::_ops;
  aten.impl("_softmax", TORCH_FN((forward<softmax_op, stock::_softmax>)));
  aten.impl("_log_softmax", TORCH_FN((forward<log_softmax_op, stock::_log_softmax>)));
  aten.impl("_softmax_backward_data",
            TORCH_FN((backward<softmax_backward_op, stock::_softmax_backward_data>)));
  aten.impl("_log_softmax_backward_data",
            TORCH_FN((backward<log_softmax_backward_op, stock::_log_softmax_backward_data>)));
});

}  // namespace
}  // namespace simmer::runtime
