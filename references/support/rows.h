#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>

#include "references/core/op.h"

/// What the ops that work row by row have in common.
namespace simmer::rows {

/// Kernels count the columns of a row in 32 bits.
inline constexpr std::int64_t kMostColumns = 1 << 30;

inline bool is_training_dtype(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf;
}

/// What jobs mask with where they avoid -∞.
inline double lowest_of(at::ScalarType dtype) {
  if (dtype == at::kHalf) {
    return std::numeric_limits<at::Half>::lowest();
  }
  return dtype == at::kFloat ? std::numeric_limits<float>::lowest()
                             : static_cast<float>(std::numeric_limits<at::BFloat16>::lowest());
}

/// Whether a tensor lies in memory like one that has just been allocated.
inline bool is_like_new(const TensorSpec& spec) {
  return spec.is_contiguous() && spec.alignment == kFullAlignment;
}

/// The part of a class that a tensor decides whose rows have `columns` elements. Widths within a
/// factor of two share their tiling.
inline std::string class_of(const TensorSpec& spec, std::int64_t columns) {
  return std::string(dtype_name(spec.dtype)) + (is_like_new(spec) ? "" : " view") +
         (columns * spec.element_size() % kFullAlignment == 0 ? " whole" : " ragged") +
         std::to_string(std::ilogb(static_cast<double>(2 * columns - 1)));
}

inline Features features(std::int64_t rows, std::int64_t columns) {
  const auto scale = [](std::int64_t extent) {
    return (std::log2(static_cast<float>(extent)) - 12) / 4;
  };
  return {scale(rows), scale(columns), columns % 8 == 0 ? 0.0F : 1.0F};
}

}  // namespace simmer::rows
