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

/// Every `step`-th row of a matrix, from `first` on.
inline at::Tensor every(const at::Tensor& matrix, std::int64_t step, std::int64_t first) {
  return matrix.slice(0, first, std::nullopt, step);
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

namespace simmer {

/// An op with one contiguous result that has the first input's sizes, each of whose rows comes from
/// the same row of the inputs.
class RowOp : public Op {
 public:
  RowOp(Declaration declaration, double flops_per_element)
      : Op(std::move(declaration)), flops_per_element_(flops_per_element) {}

  /// Those that generate() makes, unless an op has its own.
  static std::vector<Probe> usual_probes();

  virtual at::ScalarType result_dtype(const Case& c) const { return c.inputs[0].dtype; }
  TensorSpec result(const Case& c) const;

  std::string class_of(const Case& c) const override;
  Work work(const Case& c) const override;
  Features features(const Case& c) const override;
  void generate(const Case& c, int probe, Operands& operands, at::Generator& random) const override;
  std::vector<Axis> axes(const Case& c) const override;

 protected:
  /// For accepts(): floating inputs of that rank, whose rows are dense but may lie apart.
  bool has_rows_of_rank(const Case& c, int rank) const;
  /// Or contiguous floating inputs that are all alike.
  bool has_like_rows(const Case& c) const;

 private:
  double flops_per_element_;
};

}  // namespace simmer
