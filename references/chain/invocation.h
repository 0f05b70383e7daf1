#pragma once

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
  /// Within one device, non_blocking means nothing.
  static bool take(bool /*non_blocking*/) { return true; }

  // The options of a cast, of which only the dtype may change anything.
  bool take(std::optional<at::ScalarType> wanted);
  bool take(std::optional<at::Device> device) const;
  static bool take(std::optional<at::Layout> layout) { return !layout || layout == at::kStrided; }
  static bool take(std::optional<bool> pins) { return !pins.value_or(false); }
  static bool take(std::optional<at::MemoryFormat> format) {
    return !format || format == at::MemoryFormat::Preserve;
  }

  c10::SmallVector<Argument, 4> arguments;
  std::string_view word;
  at::ScalarType dtype = at::ScalarType::Undefined;
  /// The new tensors that the call returns.
  c10::SmallVector<at::Tensor, 1> results;

 private:
  bool lacks_a_bound_ = false;
};

}  // namespace simmer::chain
