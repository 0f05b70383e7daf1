#include "references/support/argument_check.h"

#include <ATen/ExpandUtils.h>
#include <ATen/autocast_mode.h>

#include <functional>
#include <numeric>

namespace simmer {

ArgumentCheck::ArgumentCheck(const char* op, const char* name, const at::Tensor& first)
    : op_(op), first_name_(name), first_(first) {
  floating(name, first);
  expect(first.dim() > 0, name, "have at least one dimension", "a scalar");
}

void ArgumentCheck::floating(const char* name, const at::Tensor& tensor) const {
  on_device(name, tensor);
  expect_dtype(is_floating(tensor.scalar_type()), name, "float32, bfloat16, float16 or float64",
               tensor.scalar_type());
}

void ArgumentCheck::on_device(const char* name, const at::Tensor& tensor) const {
  expect(tensor.defined(), name, "be a tensor", "none");
  expect(tensor.layout() == at::kStrided && !tensor.is_nested(), name, "be dense",
         "a sparse or nested tensor");
  if (tensor.device() != first_.device()) {
    expect(false, name, c10::str("be on ", first_.device(), " as ", first_name_, " is"),
           tensor.device());
  }
}

void ArgumentCheck::sized(const char* name, const at::Tensor& tensor, c10::SymIntArrayRef sizes,
                          const char* meaning) const {
  if (tensor.sym_sizes() != sizes) {
    expect(false, name, c10::str("have the sizes ", sizes, " (", meaning, " ", first_name_, ")"),
           tensor.sym_sizes());
  }
}

void ArgumentCheck::like_first(const char* name, const at::Tensor& tensor) const {
  floating(name, tensor);
  sized(name, tensor, first_.sym_sizes(), "those of");
}

void ArgumentCheck::optional_row(const char* name, const at::Tensor& tensor) const {
  if (tensor.defined()) {
    floating(name, tensor);
    sized(name, tensor, {first_.sym_size(-1)}, "the last of");
  }
}

void ArgumentCheck::broadcast_rows(const char* name, const at::Tensor& tensor) const {
  floating(name, tensor);
  if (tensor.dim() == 0 || tensor.sym_size(-1) != first_.sym_size(-1) ||
      !at::is_expandable_to(tensor.sym_sizes(), first_.sym_sizes())) {
    expect(
        false, name,
        c10::str("end in the last size of ", first_name_, " and broadcast to ", first_.sym_sizes()),
        tensor.sym_sizes());
  }
}

void ArgumentCheck::expect_dtype(bool holds, const char* name, std::string_view expected,
                                 at::ScalarType found) const {
  TORCH_CHECK_TYPE(holds, "simmer::", op_, ": expected ", name, " to be ", expected, ", but got ",
                   c10::getDtypeNames(found).first);
}

bool is_floating(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf ||
         dtype == at::kDouble;
}

at::ScalarType autocast_dtype_of(const at::Tensor& tensor) {
  const c10::DeviceType device = tensor.device().type();
  const bool is_cast = tensor.scalar_type() != at::kDouble &&
                       at::autocast::is_autocast_available(device) &&
                       at::autocast::is_autocast_enabled(device);
  return is_cast ? at::autocast::get_autocast_dtype(device) : tensor.scalar_type();
}

at::ScalarType widened(at::ScalarType dtype) { return c10::promoteTypes(dtype, at::kFloat); }

at::Tensor as_matrix(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return {};
  }
  const c10::SymIntArrayRef sizes = tensor.sym_sizes();
  const c10::SymInt rows =
      std::accumulate(sizes.begin(), sizes.end() - 1, c10::SymInt(1), std::multiplies());
  return tensor.dim() == 2 ? tensor : tensor.reshape_symint({rows, sizes.back()});
}

at::Tensor with_rank(at::Tensor tensor, int rank) {
  while (tensor.dim() < rank) {
    tensor = tensor.unsqueeze(0);
  }
  return tensor;
}

std::optional<at::Tensor> as_optional(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

}  // namespace simmer
