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

/// Sets how cuBLAS may add up 16-bit products, to an at::CuBLASReductionOption.
inline void set_cublas_reduction(std::int64_t option) {
  using enum at::CuBLASReductionOption;
  const auto reduction = static_cast<at::CuBLASReductionOption>(option);
  const bool may_reduce = reduction == AllowReducedPrecisionWithSplitK;
  const bool may_split_k = reduction != DisallowReducedPrecisionDisallowSplitK;
  at::globalContext().setAllowFP16ReductionCuBLAS(may_reduce, may_split_k);
  at::globalContext().setAllowBF16ReductionCuBLAS(may_reduce, may_split_k);
}

}  // namespace simmer
