#pragma once

#include <ATen/Context.h>

namespace simmer {

/// Whether the setting asks for plain fp32 arithmetic.
inline bool is_full_precision(at::Float32Precision precision) {
  return precision == at::Float32Precision::NONE || precision == at::Float32Precision::IEEE;
}

/// Whether our GPU implementations can obey the setting. Torch keeps adding others, such as BF16X9.
inline bool is_known_precision(at::Float32Precision precision) {
  return is_full_precision(precision) || precision == at::Float32Precision::TF32;
}

/// Whether the user has picked the kernels of depthwise convolutions, which torch 2.11 cannot.
template <typename Context>
bool names_depthwise_kernels(const Context& context) {
  if constexpr (requires { context.cudnnDepthwiseKernel(); }) {
    return context.cudnnDepthwiseKernel() != decltype(context.cudnnDepthwiseKernel())::AUTO;
  } else {
    return false;
  }
}

}  // namespace simmer
