#include "references/core/operands.h"

namespace simmer {

Call Operands::call() {
  pointers_.clear();
  for (const auto* tensors : {&inputs, &destinations}) {
    for (const at::Tensor& tensor : *tensors) {
      pointers_.push_back(&tensor);
    }
  }
  const std::span<const at::Tensor* const> all(pointers_);
  return {all.first(inputs.size()), all.subspan(inputs.size()), attributes, scalars};
}

at::Tensor writable(const at::Tensor& tensor) {
  at::Tensor view = tensor;
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0) {
      view = view.narrow(dim, 0, 1);
    }
  }
  return view;
}

}  // namespace simmer
