#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <optional>
#include <string_view>
#include <vector>

namespace simmer::chain {

/// A call of an elementwise ATen op, in one form for all of them. It borrows the arguments. Each
/// take() adds the next one, or returns false if only stock can judge it.
struct Invocation {
  /// One tensor, a list of them, one number, or a number for each tensor of the lists.
  struct Argument {
    at::TensorList tensors;
    c10::Scalar number;
    c10::ArrayRef<c10::Scalar> numbers;
  };

  bool take(const at::Tensor& tensor);
  bool take(at::TensorList list);
  bool take(const c10::Scalar& number);
  bool take(double number) { return take(c10::Scalar(number)); }
  bool take(c10::ArrayRef<c10::Scalar> numbers);
  /// The lower and then the upper bound of clamp.
  bool take(const std::optional<c10::Scalar>& bound);
  bool take(std::string_view text);
  /// A sum's keepdim, or a copy's non_blocking, which means nothing within one device.
  bool take(bool value);
  /// Two parts to be joined.
  bool take(const at::ITensorListRef& parts);
  /// The dimensions of a sum, which must be the last alone.
  bool take(at::OptionalIntArrayRef dims);

  // Sizes, dimensions and bounds.
  bool take(std::int64_t integer);
  bool take(const c10::SymInt& integer) {
    return !integer.is_symbolic() && take(integer.expect_int());
  }
  bool take(c10::SymIntArrayRef sizes);

  // The options of a cast, of which only the dtype may change anything.
  bool take(std::optional<at::ScalarType> wanted);
  bool take(std::optional<at::Device> device) const;
  static bool take(std::optional<at::Layout> layout) { return !layout || layout == at::kStrided; }
  /// A cast's pin_memory, or dropout's train.
  bool take(
      std::optional<bool> option) {  // NOLINT(readability-make-member-function-const): ambiguous
    return arguments.size() == 1 ? !option.value_or(false) : option.value_or(true);
  }
  static bool take(std::optional<at::MemoryFormat> format) {
    return !format || format == at::MemoryFormat::Preserve;
  }

  c10::SmallVector<Argument, 4> arguments;
  c10::SmallVector<std::int64_t, 10> integers;
  bool flag = false;
  std::string_view word;
  at::ScalarType dtype = at::ScalarType::Undefined;
  /// The new tensors that the call returns.
  c10::SmallVector<at::Tensor, 1> results;

 private:
  bool lacks_a_bound_ = false;
  bool reduces_ = false;
};

}  // namespace simmer::chain
