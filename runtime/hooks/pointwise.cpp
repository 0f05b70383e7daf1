#include <ATen/core/IListRef.h>
#include <ATen/ops/add_ops.h>
#include <ATen/ops/cat_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/div_ops.h>
#include <ATen/ops/gelu_backward_ops.h>
#include <ATen/ops/gelu_ops.h>
#include <ATen/ops/masked_fill_ops.h>
#include <ATen/ops/mul_ops.h>
#include <ATen/ops/neg_ops.h>
#include <ATen/ops/relu_ops.h>
#include <ATen/ops/roll_ops.h>
#include <ATen/ops/sigmoid_backward_ops.h>
#include <ATen/ops/sigmoid_ops.h>
#include <ATen/ops/silu_backward_ops.h>
#include <ATen/ops/silu_ops.h>
#include <ATen/ops/sub_ops.h>
#include <ATen/ops/tanh_backward_ops.h>
#include <ATen/ops/tanh_ops.h>
#include <ATen/ops/threshold_backward_ops.h>
#include <ATen/ops/where_ops.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "references/ops/elementwise.h"
#include "references/ops/rearrangement.h"
#include "runtime/hooks/hooks.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

using at::Scalar;
using at::Tensor;
using c10::DispatchKeySet;
using enum Elementwise;
using Tensors = std::span<const Tensor* const>;

/// On fewer elements, any kernel takes about as long as its launch.
constexpr std::int64_t kFewestElements = 1 << 18;

/// These ops are called far more often than any other, so this comes before all else.
[[gnu::hot]] bool is_large(DispatchKeySet keys, Tensors tensors) {
  // A number that is wrapped as a tensor adds the CPU to the keys.
  if (backend_of(keys.remove_backend(c10::BackendComponent::CPUBit)) != c10::DispatchKey::CUDA) {
    return false;
  }
  std::int64_t most = 0;
  for (const Tensor* tensor : tensors) {
    // A subclass may have symbolic sizes, or compute them in Python.
    if (!tensor->defined() || tensor->unsafeGetTensorImpl()->is_python_dispatch()) {
      return false;
    }
    most = std::max(most, tensor->numel());
  }
  return has_enough(most, kFewestElements) && wants(c10::DispatchKey::CUDA);
}

/// Dense tensors of one layout and dtype, on which stock already runs at the memory's limit.
[[gnu::hot]] bool are_alike(Tensors tensors) {
  const Tensor& first = *tensors.front();
  return first.is_non_overlapping_and_dense() &&
         std::ranges::all_of(tensors.subspan(1), [&](const Tensor* other) {
           return other->dtype() == first.dtype() && other->sizes() == first.sizes() &&
                  (first.is_contiguous() ? other->is_contiguous()
                                         : other->strides() == first.strides());
         });
}

[[gnu::hot]] bool can_gain(DispatchKeySet keys, Tensors tensors) {
  return is_large(keys, tensors) && !are_alike(tensors);
}

/// Empty for what only stock can judge: a value that is no real number, that a double would round,
/// or whose size exceeds `largest`.
std::optional<double> real_value(const Scalar& scalar, double largest) {
  constexpr double kLargestExactInteger = 0x1p53 - 1;
  if (scalar.isSymbolic() || scalar.isComplex() || scalar.isBoolean()) {
    return std::nullopt;
  }
  const double value = scalar.toDouble();
  const double limit = scalar.isFloatingPoint() ? largest : std::min(largest, kLargestExactInteger);
  return std::abs(value) <= limit || std::isinf(value) ? std::optional(value) : std::nullopt;
}

/// The value of a Python or C++ number, which arrives as a tensor on the CPU.
std::optional<double> wrapped_value(const Tensor& number) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  switch (number.scalar_type()) {
    case at::kDouble:
      return real_value(*number.const_data_ptr<double>(), kLargest);
    case at::kLong:
      return real_value(*number.const_data_ptr<std::int64_t>(), kLargest);
    default:
      return std::nullopt;
  }
}

double largest_of(at::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
      return std::numeric_limits<at::Half>::max();
    case at::kBFloat16:
      return std::numeric_limits<at::BFloat16>::max();
    default:
      return std::numeric_limits<float>::max();
  }
}

Tensors optional_tensor(const Tensor* const& tensor) {
  return {&tensor, tensor != nullptr ? 1U : 0U};
}

[[gnu::hot]] Tensor& copy(DispatchKeySet keys, Tensor& self, const Tensor& source,
                          bool non_blocking) {
  keys = below_hook(keys);
  // Within one device, which is all that is served, non_blocking means nothing.
  const std::array<const Tensor*, 2> tensors{&source, &self};
  Outputs none;
  return can_gain(keys, tensors) && source.device() == self.device() &&
                 serve(elementwise_op(kCopy), {Tensors(tensors).first(1), Tensors(tensors).last(1)},
                       none)
             ? self
             : at::_ops::copy_::redispatch(keys, self, source, non_blocking);
}

/// `alpha` is null for the ops that have none.
[[gnu::hot]] bool served_arithmetic(Elementwise which, DispatchKeySet keys, const Tensor& a,
                                    const Tensor& b, const Tensor* out, Outputs& outputs,
                                    const Scalar* alpha = nullptr) {
  const bool has_number = b.unsafeGetTensorImpl()->is_wrapped_number();
  const std::array tensors{&a, has_number ? &a : &b, out != nullptr ? out : &a};
  if (!can_gain(keys, tensors)) {
    return false;
  }
  const auto number = has_number && b.is_cpu() ? wrapped_value(b) : std::nullopt;
  const auto scale = alpha != nullptr ? real_value(*alpha, largest_of(at::kFloat)) : 1.0;
  // The sign that sub gives a zero alpha depends on whether it was an integer.
  if ((has_number && !number) || !scale || *scale == 0) {
    return false;
  }
  const std::array scalars{number.value_or(0), *scale};
  const std::array<std::int64_t, 1> attributes{*scale != 1 ? 1 : 0};
  const std::size_t alphas = alpha != nullptr ? 1 : 0;
  return serve(elementwise_op(which),
               {Tensors(tensors).first(has_number ? 1 : 2), optional_tensor(out),
                std::span(attributes).first(alphas),
                std::span(scalars).first(1 + alphas).subspan(has_number ? 0 : 1)},
               outputs);
}

/// The three forms of an arithmetic op. `Alpha` is one Scalar or nothing.
template <Elementwise kWhich, typename... Alpha>
struct Arithmetic {
  template <typename Stock>
  [[gnu::hot]] static Tensor fresh(DispatchKeySet keys, const Tensor& a, const Tensor& b,
                                   const Alpha&... alpha) {
    keys = below_hook(keys);
    Outputs outputs;
    return served_arithmetic(kWhich, keys, a, b, nullptr, outputs, &alpha...)
               ? std::move(outputs[0])
               : Stock::redispatch(keys, a, b, alpha...);
  }

  template <typename Stock>
  [[gnu::hot]] static Tensor& in_place(DispatchKeySet keys, Tensor& a, const Tensor& b,
                                       const Alpha&... alpha) {
    keys = below_hook(keys);
    Outputs none;
    return served_arithmetic(kWhich, keys, a, b, &a, none, &alpha...)
               ? a
               : Stock::redispatch(keys, a, b, alpha...);
  }

  template <typename Stock>
  [[gnu::hot]] static Tensor& into(DispatchKeySet keys, const Tensor& a, const Tensor& b,
                                   const Alpha&... alpha, Tensor& out) {
    keys = below_hook(keys);
    Outputs none;
    return served_arithmetic(kWhich, keys, a, b, &out, none, &alpha...)
               ? out
               : Stock::redispatch(keys, a, b, alpha..., out);
  }

  template <typename Fresh, typename InPlace, typename Into>
  static void install(torch::Library& aten, const std::string& name) {
    aten.impl((name + ".Tensor").c_str(), TORCH_FN(fresh<Fresh>));
    aten.impl((name + "_.Tensor").c_str(), TORCH_FN(in_place<InPlace>));
    aten.impl((name + ".out").c_str(), TORCH_FN(into<Into>));
  }
};

/// An op of tensors alone.
template <Elementwise kWhich, typename Stock, typename... Inputs>
[[gnu::hot]] Tensor plain(DispatchKeySet keys, const Inputs&... inputs) {
  keys = below_hook(keys);
  const std::array tensors{&inputs...};
  Outputs outputs;
  return can_gain(keys, tensors) && serve(elementwise_op(kWhich), {tensors}, outputs)
             ? std::move(outputs[0])
             : Stock::redispatch(keys, inputs...);
}

template <Elementwise kWhich, typename Stock, typename... Inputs>
struct Approximated {
  [[gnu::hot]] static Tensor call(DispatchKeySet keys, const Inputs&... inputs,
                                  std::string_view approximation) {
    keys = below_hook(keys);
    const std::array tensors{&inputs...};
    const std::array<std::int64_t, 1> by_tanh{approximation == "tanh" ? 1 : 0};
    Outputs outputs;
    // On 16-bit data, stock is bound by its arithmetic whatever the layout.
    const bool is_slow =
        is_large(keys, tensors) && (tensors[0]->element_size() == 2 || !are_alike(tensors));
    return is_slow && (by_tanh[0] != 0 || approximation == "none") &&
                   serve(elementwise_op(kWhich), {tensors, {}, by_tanh}, outputs)
               ? std::move(outputs[0])
               : Stock::redispatch(keys, inputs..., approximation);
  }
};

[[gnu::hot]] Tensor threshold_backward(DispatchKeySet keys, const Tensor& gradient, const Tensor& x,
                                       const Scalar& threshold) {
  keys = below_hook(keys);
  const std::array tensors{&x, &gradient};
  Outputs outputs;
  return can_gain(keys, tensors) && real_value(threshold, 0) == 0.0 &&
                 serve(elementwise_op(kThresholdBackward), {tensors}, outputs)
             ? std::move(outputs[0])
             : at::_ops::threshold_backward::redispatch(keys, gradient, x, threshold);
}

bool served_filling(DispatchKeySet keys, const Tensor& x, const Tensor& mask, const Scalar& value,
                    const Tensor* out, Outputs& outputs) {
  const std::array tensors{&x, &mask};
  if (!is_large(keys, tensors)) {
    return false;
  }
  const auto filling = real_value(value, largest_of(x.scalar_type()));
  return filling && serve(elementwise_op(kMaskedFill),
                          {tensors, optional_tensor(out), {}, {&*filling, 1}}, outputs);
}

Tensor masked_fill(DispatchKeySet keys, const Tensor& x, const Tensor& mask, const Scalar& value) {
  keys = below_hook(keys);
  Outputs outputs;
  return served_filling(keys, x, mask, value, nullptr, outputs)
             ? std::move(outputs[0])
             : at::_ops::masked_fill_Scalar::redispatch(keys, x, mask, value);
}

Tensor& masked_fill_in_place(DispatchKeySet keys, Tensor& x, const Tensor& mask,
                             const Scalar& value) {
  keys = below_hook(keys);
  Outputs none;
  return served_filling(keys, x, mask, value, &x, none)
             ? x
             : at::_ops::masked_fill__Scalar::redispatch(keys, x, mask, value);
}

std::int64_t wrapped_dim(std::int64_t dim, const Tensor& tensor) {
  return dim < 0 ? dim + tensor.dim() : dim;
}

/// Stock passes over empty vectors, with which a key-value cache starts, but they have a say in the
/// result's dtype and layout. Those that change neither are dropped; any other sends the call to
/// stock.
void drop_empty_vectors(c10::SmallVectorImpl<const Tensor*>& inputs) {
  const Tensor& largest = **std::ranges::max_element(inputs, {}, &Tensor::numel);
  const auto has_no_say = [&](const Tensor* input) {
    return input->dim() == 1 && input->numel() == 0 && input->dtype() == largest.dtype() &&
           input->device() == largest.device() && input->key_set() == largest.key_set() &&
           largest.suggest_memory_format() == at::MemoryFormat::Contiguous;
  };
  if (largest.numel() > 0) {
    inputs.erase(std::remove_if(inputs.begin(), inputs.end(), has_no_say), inputs.end());
  }
}

bool served_cat(DispatchKeySet keys, const at::ITensorListRef& list, std::int64_t dim,
                Outputs& outputs) {
  if (list.size() > kMostCatInputs) {
    return false;
  }
  c10::SmallVector<const Tensor*, kMostCatInputs> inputs;
  for (const Tensor& input : list) {
    inputs.push_back(&input);
  }
  if (!is_large(keys, inputs)) {
    return false;
  }
  drop_empty_vectors(inputs);
  const std::array attributes{wrapped_dim(dim, *inputs[0])};
  const auto is_one_run = [&](const Tensor* input) {
    return attributes[0] == 0 && input->is_contiguous() && input->dtype() == inputs[0]->dtype();
  };
  return !std::ranges::all_of(inputs, is_one_run) &&
         serve(cat_op(), {inputs, {}, attributes}, outputs);
}

Tensor cat(DispatchKeySet keys, const at::ITensorListRef& list, std::int64_t dim) {
  keys = below_hook(keys);
  Outputs outputs;
  return served_cat(keys, list, dim, outputs) ? std::move(outputs[0])
                                              : at::_ops::cat::redispatch(keys, list, dim);
}

bool served_roll(DispatchKeySet keys, const Tensor& x, c10::SymIntArrayRef shifts,
                 at::IntArrayRef dims, Outputs& outputs) {
  const std::array tensors{&x};
  if (!is_large(keys, tensors) || dims.size() > 2 || shifts.size() != dims.size()) {
    return false;
  }
  std::array<std::int64_t, 4> attributes{};
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const std::int64_t dim = wrapped_dim(dims[i], x);
    const auto shift = shifts[i].maybe_as_int();
    if (!shift || dim < 0 || dim >= x.dim()) {
      return false;
    }
    attributes[2 * i] = dim;
    attributes[(2 * i) + 1] = ((*shift % x.size(dim)) + x.size(dim)) % x.size(dim);
  }
  return serve(roll_op(), {tensors, {}, attributes}, outputs);
}

Tensor roll(DispatchKeySet keys, const Tensor& x, c10::SymIntArrayRef shifts,
            at::IntArrayRef dims) {
  keys = below_hook(keys);
  Outputs outputs;
  return served_roll(keys, x, shifts, dims, outputs)
             ? std::move(outputs[0])
             : at::_ops::roll::redispatch(keys, x, shifts, dims);
}

const Hooks kHooks(c10::DispatchKey::BackendSelect, [](torch::Library& aten) {
  namespace stock = at::_ops;
  using T = Tensor;
  aten.impl("copy_", TORCH_FN(copy));
  Arithmetic<kAdd, Scalar>::install<stock::add_Tensor, stock::add__Tensor, stock::add_out>(aten,
                                                                                           "add");
  Arithmetic<kSub, Scalar>::install<stock::sub_Tensor, stock::sub__Tensor, stock::sub_out>(aten,
                                                                                           "sub");
  Arithmetic<kMul>::install<stock::mul_Tensor, stock::mul__Tensor, stock::mul_out>(aten, "mul");
  Arithmetic<kDiv>::install<stock::div_Tensor, stock::div__Tensor, stock::div_out>(aten, "div");
  aten.impl("where.self", TORCH_FN((plain<kWhere, stock::where_self, T, T, T>)));
  aten.impl("masked_fill.Scalar", TORCH_FN(masked_fill));
  aten.impl("masked_fill_.Scalar", TORCH_FN(masked_fill_in_place));
  aten.impl("neg", TORCH_FN((plain<kNeg, stock::neg, T>)));
  aten.impl("relu", TORCH_FN((plain<kRelu, stock::relu, T>)));
  aten.impl("gelu", TORCH_FN((Approximated<kGelu, stock::gelu, T>::call)));
  aten.impl("silu", TORCH_FN((plain<kSilu, stock::silu, T>)));
  aten.impl("tanh", TORCH_FN((plain<kTanh, stock::tanh, T>)));
  aten.impl("sigmoid", TORCH_FN((plain<kSigmoid, stock::sigmoid, T>)));
  aten.impl("threshold_backward", TORCH_FN(threshold_backward));
  aten.impl("gelu_backward",
            TORCH_FN((Approximated<kGeluBackward, stock::gelu_backward, T, T>::call)));
  aten.impl("silu_backward", TORCH_FN((plain<kSiluBackward, stock::silu_backward, T, T>)));
  aten.impl("tanh_backward", TORCH_FN((plain<kTanhBackward, stock::tanh_backward, T, T>)));
  aten.impl("sigmoid_backward", TORCH_FN((plain<kSigmoidBackward, stock::sigmoid_backward, T, T>)));
  aten.impl("cat", TORCH_FN(cat));
  aten.impl("roll", TORCH_FN(roll));
});

}  // namespace
}  // namespace simmer::runtime
