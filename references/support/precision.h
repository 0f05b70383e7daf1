#pragma once

#include <ATen/Context.h>
#include <torch/version.h>

namespace simmer {

/// How cuBLAS may add up 16-bit products, in the order of at::CuBLASReductionOption.
enum class CublasReduction : std::uint8_t { kReduced, kFull, kFullWithoutSplitK };

// Torch 2.9 names its precisions by strings, and cannot forbid splitting K.
#if TORCH_VERSION_MINOR >= 10

using Precision = at::Float32Precision;

inline Precision product_precision(const at::Context& context, c10::DeviceType device) {
  return context.float32Precision(
      device == c10::kCUDA ? at::Float32Backend::CUDA : at::Float32Backend::MKLDNN,
      at::Float32Op::MATMUL);
}

inline Precision cudnn_precision(const at::Context& context) {
  return context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::CONV);
}

inline CublasReduction cublas_reduction(const at::Context& context, at::ScalarType dtype) {
  return static_cast<CublasReduction>(dtype == at::kHalf ? context.allowFP16ReductionCuBLAS()
                                                         : context.allowBF16ReductionCuBLAS());
}

inline void set_cublas_reduction(CublasReduction reduction) {
  const bool may_reduce = reduction == CublasReduction::kReduced;
  const bool may_split_k = reduction != CublasReduction::kFullWithoutSplitK;
  at::globalContext().setAllowFP16ReductionCuBLAS(may_reduce, may_split_k);
  at::globalContext().setAllowBF16ReductionCuBLAS(may_reduce, may_split_k);
}

#else

enum class Precision : std::uint8_t { NONE, IEEE, TF32, BF16 };

inline Precision precision_named(std::string_view name) {
  using enum Precision;
  return name == "none" ? NONE : name == "ieee" ? IEEE : name == "tf32" ? TF32 : BF16;
}

inline Precision product_precision(const at::Context& context, c10::DeviceType device) {
  return precision_named(
      context.float32Precision(device == c10::kCUDA ? "cuda" : "mkldnn", "matmul"));
}

inline Precision cudnn_precision(const at::Context& context) {
  return precision_named(context.float32Precision("cuda", "conv"));
}

inline CublasReduction cublas_reduction(const at::Context& context, at::ScalarType dtype) {
  const bool may_reduce =
      dtype == at::kHalf ? context.allowFP16ReductionCuBLAS() : context.allowBF16ReductionCuBLAS();
  return may_reduce ? CublasReduction::kReduced : CublasReduction::kFull;
}

inline void set_cublas_reduction(CublasReduction reduction) {
  at::globalContext().setAllowFP16ReductionCuBLAS(reduction == CublasReduction::kReduced);
  at::globalContext().setAllowBF16ReductionCuBLAS(reduction == CublasReduction::kReduced);
}

#endif

/// Whether the setting asks for plain fp32 arithmetic.
inline bool is_full_precision(Precision precision) {
  return precision == Precision::NONE || precision == Precision::IEEE;
}

/// Whether our GPU implementations can obey the setting. Torch keeps adding others, such as BF16X9.
inline bool is_known_precision(Precision precision) {
  return is_full_precision(precision) || precision == Precision::TF32;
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
