#include "references/ops/sum.h"

#include <ATen/ops/mean_ops.h>
#include <ATen/ops/sum_ops.h>

#include <array>

#include "runtime/hooks/hooks.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

/// Below this, stock's one launch is the whole cost.
constexpr std::int64_t kFewestElements = 1 << 19;

/// A bit for each reduced dimension; none if the list is invalid.
std::int64_t mask_of(at::OptionalIntArrayRef dims, std::int64_t rank) {
  if (rank > 62) {
    return 0;
  }
  if (!dims.has_value() || dims->empty()) {
    return (std::int64_t{1} << rank) - 1;
  }
  std::int64_t mask = 0;
  for (const std::int64_t dim : *dims) {
    if (dim < -rank || dim >= rank) {
      return 0;
    }
    const std::int64_t bit = std::int64_t{1} << (dim < 0 ? dim + rank : dim);
    if ((mask & bit) != 0) {
      return 0;
    }
    mask |= bit;
  }
  return mask;
}

/// The overloads without dimensions arrive here too.
template <const Op& (*kOp)(), typename Stock>
at::Tensor reduction(c10::DispatchKeySet keys, const at::Tensor& input,
                     at::OptionalIntArrayRef dims, bool keepdim,
                     std::optional<at::ScalarType> dtype) {
  keys = below_hook(keys);
  if (backend_of(keys) == c10::DispatchKey::CUDA && has_enough(input.numel(), kFewestElements) &&
      wants(c10::DispatchKey::CUDA)) {
    const bool converts = dtype && *dtype != input.scalar_type();
    const std::array inputs{&input};
    const std::array<std::int64_t, 3> attributes{mask_of(dims, input.dim()), keepdim, converts};
    Outputs outputs;
    if ((!converts || dtype == at::kFloat) && serve(kOp(), {inputs, {}, attributes, {}}, outputs)) {
      return std::move(outputs[0]);
    }
  }
  return Stock::redispatch(keys, input, dims, keepdim, dtype);
}

const Hooks kHooks(c10::DispatchKey::BackendSelect, [](torch::Library& aten) {
  aten.impl("sum.dim_IntList", TORCH_FN((reduction<sum_op, at::_ops::sum_dim_IntList>)));
  aten.impl("mean.dim", TORCH_FN((reduction<mean_op, at::_ops::mean_dim>)));
});

}  // namespace
}  // namespace simmer::runtime
