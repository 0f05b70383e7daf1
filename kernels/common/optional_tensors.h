#pragma once

#include "references/core/call.h"
#include "references/core/memory.h"

/// For plans whose operands and results may be absent.
namespace simmer::kernels {

template <typename T = void>
const T* address_of(const at::Tensor& input) {
  return input.defined() ? static_cast<const T*>(input.const_data_ptr()) : nullptr;
}

/// Appends a new tensor and returns its address, or an undefined one and null.
template <typename T = void>
T* add_output(Outputs& outputs, Memory& memory, const TensorSpec& spec, bool wanted = true) {
  outputs.push_back(wanted ? memory.output(spec) : at::Tensor());
  return wanted ? static_cast<T*>(outputs.back().mutable_data_ptr()) : nullptr;
}

}  // namespace simmer::kernels
