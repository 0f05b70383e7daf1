#include "references/chain/invocation.h"

#include <algorithm>
#include <limits>

#include "references/core/roles.h"

namespace simmer::chain {

bool Invocation::take(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    return take(at::TensorList(tensor));
  }
  const auto number = role::unwrapped(tensor);
  return number && take(*number);
}

bool Invocation::take(at::TensorList list) {
  arguments.push_back({.tensors = list});
  return !list.empty();
}

bool Invocation::take(const c10::Scalar& number) {
  arguments.push_back({.number = number});
  return true;
}

bool Invocation::take(c10::ArrayRef<c10::Scalar> numbers) {
  arguments.push_back({.numbers = numbers});
  return !numbers.empty();
}

bool Invocation::take(const std::optional<c10::Scalar>& bound) {
  constexpr double kNoBound = std::numeric_limits<double>::infinity();
  if (bound) {
    return take(*bound);
  }
  return !std::exchange(lacks_a_bound_, true) && take(arguments.size() == 1 ? -kNoBound : kNoBound);
}

bool Invocation::take(std::string_view text) {
  word = text;
  return true;
}

bool Invocation::take(bool value) {
  flag = value;
  return true;
}

bool Invocation::take(const at::ITensorListRef& parts) {
  if (parts.size() != 2) {
    return false;
  }
  for (const at::Tensor& part : parts) {
    arguments.push_back({.tensors = part});
  }
  return true;
}

bool Invocation::take(at::OptionalIntArrayRef dims) {
  const at::TensorList source = arguments.front().tensors;
  reduces_ = dims && dims->size() == 1 && !source.empty() && source.front().defined();
  return reduces_ && (dims->front() == -1 || dims->front() == source.front().dim() - 1);
}

bool Invocation::take(std::int64_t integer) {
  integers.push_back(integer);
  return true;
}

bool Invocation::take(c10::SymIntArrayRef sizes) {
  return std::ranges::all_of(sizes, [&](const c10::SymInt& size) { return take(size); });
}

bool Invocation::take(std::optional<at::ScalarType> wanted) {
  const at::TensorList source = arguments.front().tensors;
  if (reduces_) {
    return !wanted || wanted == source.front().scalar_type();
  }
  if (!source.empty()) {
    dtype = wanted.value_or(source.front().scalar_type());
  }
  return !source.empty();
}

bool Invocation::take(std::optional<at::Device> device) const {
  return !device || device == arguments.front().tensors.front().device();
}

}  // namespace simmer::chain
