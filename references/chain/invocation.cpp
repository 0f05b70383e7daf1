#include "references/chain/invocation.h"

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

bool Invocation::take(std::optional<at::ScalarType> wanted) {
  const at::TensorList source = arguments.front().tensors;
  if (!source.empty()) {
    dtype = wanted.value_or(source.front().scalar_type());
  }
  return !source.empty();
}

bool Invocation::take(std::optional<at::Device> device) const {
  return !device || device == arguments.front().tensors.front().device();
}

}  // namespace simmer::chain
