#include <ATen/ops/_foreach_add_ops.h>
#include <ATen/ops/_foreach_addcdiv_ops.h>
#include <ATen/ops/_foreach_addcmul_ops.h>
#include <ATen/ops/_foreach_div_ops.h>
#include <ATen/ops/_foreach_lerp_ops.h>
#include <ATen/ops/_foreach_mul_ops.h>
#include <ATen/ops/_foreach_sqrt_ops.h>

#include <algorithm>
#include <string>

#include "runtime/hooks/hooks.h"
#include "runtime/hooks/list_call.h"

namespace simmer::runtime {
namespace {

using at::Scalar;
using at::Tensor;
using at::TensorList;
using c10::DispatchKeySet;
using Scalars = c10::ArrayRef<Scalar>;
using enum Foreach;

// Each adds an argument to the call, and returns false if only stock can judge it.

bool take(ListCall& call, TensorList list) {
  call.lists.push_back(list);
  return true;
}

bool take(ListCall& call, const Scalar& scalar) {
  call.scalars = scalar;
  return true;
}

bool take(ListCall& call, Scalars scalars) {
  call.scalars = scalars;
  return scalars.size() == call.lists.front().size();
}

bool take(ListCall& call, const Tensor& factor) {
  call.factor = &factor;
  return factor.defined() && factor.dim() == 0 && factor.is_cuda();
}

/// Those of `items` whose place is not done.
template <typename Item>
std::vector<Item> rest_of(c10::ArrayRef<Item> items, const std::vector<bool>& done) {
  std::vector<Item> rest;
  for (std::size_t place = 0; place < items.size(); ++place) {
    if (!done[place]) {
      rest.push_back(items[place]);
    }
  }
  return rest;
}

/// An argument that is no list goes to stock as it is.
template <typename Argument>
Argument rest_of(const Argument& argument, const std::vector<bool>& /*done*/) {
  return argument;
}

template <typename Stock, Foreach kWhich, typename Schema = typename Stock::schema>
struct InPlace;

/// The arguments are lists, followed by a scalar, a list of scalars or a factor.
template <typename Stock, Foreach kWhich, typename... Arguments>
struct InPlace<Stock, kWhich, void(Arguments...)> {
  static void hook(DispatchKeySet keys, Arguments... arguments) {
    keys = below_hook(keys);
    ListCall call{.which = kWhich};
    const bool is_sound = (take(call, arguments) && ...);
    const std::vector<bool> done = is_sound ? call.serve(keys) : std::vector<bool>();
    if (done.empty()) {
      Stock::redispatch(keys, arguments...);
    } else if (std::ranges::count(done, false) > 0) {
      Stock::redispatch(keys, rest_of(arguments, done)...);
    }
  }

  static void install(torch::Library& aten) {
    const std::string name = std::string(Stock::name) + "." + Stock::overload_name;
    aten.impl(name.c_str(), TORCH_FN(hook));
  }
};

std::vector<Tensor> sqrt(DispatchKeySet keys, TensorList tensors) {
  keys = below_hook(keys);
  std::vector<Tensor> roots;
  const std::vector<bool> done = ListCall{.which = kSqrt, .lists = {tensors}}.serve(keys, &roots);
  if (done.empty()) {
    return at::_ops::_foreach_sqrt::redispatch(keys, tensors);
  }
  if (const std::vector<Tensor> rest = rest_of(tensors, done); !rest.empty()) {
    std::vector<Tensor> others = at::_ops::_foreach_sqrt::redispatch(keys, rest);
    auto next = others.begin();
    for (std::size_t place = 0; place < roots.size(); ++place) {
      if (!done[place]) {
        roots[place] = std::move(*next++);
      }
    }
  }
  return roots;
}

const Hooks kHooks(c10::DispatchKey::BackendSelect, [](torch::Library& aten) {
  namespace ops = at::_ops;
  InPlace<ops::_foreach_add__Scalar, kAdd>::install(aten);
  InPlace<ops::_foreach_add__List, kAddList>::install(aten);
  InPlace<ops::_foreach_mul__Scalar, kMul>::install(aten);
  InPlace<ops::_foreach_mul__Tensor, kMulByTensor>::install(aten);
  InPlace<ops::_foreach_div__ScalarList, kDiv>::install(aten);
  InPlace<ops::_foreach_lerp__Scalar, kLerp>::install(aten);
  InPlace<ops::_foreach_addcmul__Scalar, kAddcmul>::install(aten);
  InPlace<ops::_foreach_addcdiv__ScalarList, kAddcdiv>::install(aten);
  aten.impl("_foreach_sqrt", TORCH_FN(sqrt));
});

}  // namespace
}  // namespace simmer::runtime
