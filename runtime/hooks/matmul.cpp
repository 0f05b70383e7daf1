#include "references/ops/matmul.h"

#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/baddbmm_ops.h>
#include <ATen/ops/bmm_ops.h>
#include <ATen/ops/mm_ops.h>

#include <array>
#include <cmath>
#include <limits>

#include "references/support/overrides.h"
#include "runtime/hooks/hooks.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

using at::Scalar;
using at::Tensor;
using c10::DispatchKeySet;

struct Arguments {
  const Tensor& a;
  const Tensor& b;
  const Tensor* addend = nullptr;
  const Tensor* out = nullptr;
  double alpha = 1;
  double beta = 0;
};

/// NaN for what only stock can judge: a complex or symbolic value, or one that some dtype cannot
/// hold.
double unusual_value_of(const Scalar& scalar) {
  constexpr double kLargestHalf = 65504;
  if (scalar.isSymbolic() || scalar.isComplex() || scalar.isBoolean()) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  const double value = scalar.toDouble();
  const bool fits =
      value == 0 || (std::abs(value) <= kLargestHalf && std::isnormal(static_cast<float>(value)));
  return fits ? value : std::numeric_limits<double>::quiet_NaN();
}

[[gnu::always_inline]] inline double value_of(const Scalar& scalar) {
  return !scalar.isSymbolic() && !scalar.isComplex() && scalar.equal(1) ? 1
                                                                        : unusual_value_of(scalar);
}

template <typename Stock>
[[gnu::always_inline]] inline bool served(const Op& op, DispatchKeySet keys,
                                          const Arguments& arguments, Outputs& outputs) {
  const auto& [a, b, addend, out, alpha, beta] = arguments;
  const c10::DispatchKey backend = backend_of(keys);
  // With alpha 0, BLAS libraries differ on whether a NaN in the operands reaches the result.
  if (!wants(backend) || !a.defined() || alpha == 0 || std::isnan(alpha + beta) ||
      is_overridden<Stock>(backend)) {
    return false;
  }
  const std::array inputs{&a, &b, addend};
  const std::array scalars{alpha, beta};
  const auto attributes = Product::attributes(
      a.scalar_type(), backend == c10::DispatchKey::CUDA ? c10::kCUDA : c10::kCPU, alpha, beta);
  return serve(op,
               {std::span(inputs).first(addend != nullptr ? 3 : 2),
                std::span(&out, out != nullptr ? 1 : 0), attributes, scalars},
               outputs);
}

using OpGetter = const Op& (*)();

template <OpGetter kOp, typename Stock>
[[gnu::hot]] Tensor product(DispatchKeySet keys, const Tensor& a, const Tensor& b) {
  keys = below_hook(keys);
  Outputs outputs;
  return served<Stock>(kOp(), keys, {a, b}, outputs) ? std::move(outputs[0])
                                                     : Stock::redispatch(keys, a, b);
}

template <OpGetter kOp, typename Stock>
[[gnu::hot]] Tensor& product_out(DispatchKeySet keys, const Tensor& a, const Tensor& b,
                                 Tensor& out) {
  keys = below_hook(keys);
  Outputs none;
  return served<Stock>(kOp(), keys, {a, b, nullptr, &out}, none)
             ? out
             : Stock::redispatch(keys, a, b, out);
}

template <OpGetter kOp, typename Stock>
[[gnu::hot]] Tensor added(DispatchKeySet keys, const Tensor& addend, const Tensor& a,
                          const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  keys = below_hook(keys);
  Outputs outputs;
  return served<Stock>(kOp(), keys, {a, b, &addend, nullptr, value_of(alpha), value_of(beta)},
                       outputs)
             ? std::move(outputs[0])
             : Stock::redispatch(keys, addend, a, b, beta, alpha);
}

template <OpGetter kOp, typename Stock>
[[gnu::hot]] Tensor& added_out(DispatchKeySet keys, const Tensor& addend, const Tensor& a,
                               const Tensor& b, const Scalar& beta, const Scalar& alpha,
                               Tensor& out) {
  keys = below_hook(keys);
  Outputs none;
  return served<Stock>(kOp(), keys, {a, b, &addend, &out, value_of(alpha), value_of(beta)}, none)
             ? out
             : Stock::redispatch(keys, addend, a, b, beta, alpha, out);
}

template <OpGetter kOp, typename Stock>
[[gnu::hot]] Tensor& added_in_place(DispatchKeySet keys, Tensor& self, const Tensor& a,
                                    const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  keys = below_hook(keys);
  Outputs none;
  return served<Stock>(kOp(), keys, {a, b, &self, &self, value_of(alpha), value_of(beta)}, none)
             ? self
             : Stock::redispatch(keys, self, a, b, beta, alpha);
}

const Hooks kHooks(c10::DispatchKey::BackendSelect, [](torch::Library& aten) {
  namespace stock = at::_ops;
  aten.impl("mm", TORCH_FN((product<mm_op, stock::mm>)));
  aten.impl("mm.out", TORCH_FN((product_out<mm_op, stock::mm_out>)));
  aten.impl("bmm", TORCH_FN((product<bmm_op, stock::bmm>)));
  aten.impl("bmm.out", TORCH_FN((product_out<bmm_op, stock::bmm_out>)));
  aten.impl("addmm", TORCH_FN((added<addmm_op, stock::addmm>)));
  aten.impl("addmm.out", TORCH_FN((added_out<addmm_op, stock::addmm_out>)));
  aten.impl("addmm_", TORCH_FN((added_in_place<addmm_op, stock::addmm_>)));
  aten.impl("baddbmm", TORCH_FN((added<baddbmm_op, stock::baddbmm>)));
  aten.impl("baddbmm.out", TORCH_FN((added_out<baddbmm_op, stock::baddbmm_out>)));
  aten.impl("baddbmm_", TORCH_FN((added_in_place<baddbmm_op, stock::baddbmm_>)));
});

}  // namespace
}  // namespace simmer::runtime
