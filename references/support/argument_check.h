#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

namespace simmer {

/// Checks the arguments of a fused op, with errors that name the op, the argument and what was
/// expected. Sizes may be symbolic.
class ArgumentCheck {
 public:
  /// Checks the first argument, on whose device the others must be, as rows of floating numbers.
  ArgumentCheck(const char* op, const char* name, const at::Tensor& first);

  void floating(const char* name, const at::Tensor& tensor) const;
  void on_device(const char* name, const at::Tensor& tensor) const;
  /// `meaning` says where the sizes come from.
  void sized(const char* name, const at::Tensor& tensor, c10::SymIntArrayRef sizes,
             const char* meaning) const;
  /// A floating tensor with the sizes of the first argument.
  void like_first(const char* name, const at::Tensor& tensor) const;
  /// Absent, or a floating vector as long as a row of the first argument.
  void optional_row(const char* name, const at::Tensor& tensor) const;
  /// A floating tensor whose rows are as long as the first argument's, and that broadcasts to it.
  void broadcast_rows(const char* name, const at::Tensor& tensor) const;

  /// Throws a c10::ValueError unless `holds`.
  template <typename Found>
  void expect(bool holds, const char* name, std::string_view expected, const Found& found) const {
    TORCH_CHECK_VALUE(holds, "simmer::", op_, ": expected ", name, " to ", expected, ", but got ",
                      found);
  }

  /// Throws a c10::TypeError unless `holds`.
  void expect_dtype(bool holds, const char* name, std::string_view expected,
                    at::ScalarType found) const;

 private:
  const char* op_;
  const char* first_name_;
  const at::Tensor& first_;
};

bool is_floating(at::ScalarType dtype);
/// Autocast's dtype where it is on and would cast the tensor, and else the tensor's own.
at::ScalarType autocast_dtype_of(const at::Tensor& tensor);
/// fp32, or fp64 for fp64.
at::ScalarType widened(at::ScalarType dtype);

/// A view, where the strides allow it. An absent tensor stays so.
at::Tensor as_matrix(const at::Tensor& tensor);
/// A view with dimensions of one element in front.
at::Tensor with_rank(at::Tensor tensor, int rank);
/// An absent argument of an autograd function must be an empty optional.
std::optional<at::Tensor> as_optional(const at::Tensor& tensor);

}  // namespace simmer
