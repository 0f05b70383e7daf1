#include "kernels/matmul/cuda/padding.h"

#include "kernels/common/integer_math.h"

namespace simmer::kernels {
namespace {

constexpr std::int64_t kCacheLineBytes = 128;
constexpr std::int64_t kStageAlignment = 256;

/// A dense, fully aligned batch of matrices.
Matrix aligned_matrix(std::int64_t rows, std::int64_t columns, std::int64_t element_size) {
  // Long rows start on a cache line, so that a tile never straddles one; short ones cannot afford
  // it.
  const std::int64_t bytes = columns * element_size;
  const std::int64_t unit = bytes > 8 * kCacheLineBytes ? kCacheLineBytes : kFullAlignment;
  const std::int64_t pitch = round_up(bytes, unit) / element_size;
  return {rows, columns, pitch, 1, rows * pitch};
}

bool runs_down_columns(const Matrix& matrix) {
  return !matrix.is_row_major() && matrix.is_column_major();
}

}  // namespace

Padding::Padding(const Product& product, bool extend) : padded(product) {
  const std::int64_t size = product.element_size();
  const auto grown = [&](std::int64_t extent, bool along_a_line) {
    return extend && along_a_line ? round_up(extent, kFullAlignment / size) : extent;
  };
  const bool a_down = runs_down_columns(product.a);
  const bool b_down = runs_down_columns(product.b);
  const std::int64_t m = grown(product.m(), a_down);
  const std::int64_t n = grown(product.n(), true);
  const std::int64_t k = grown(product.k(), !a_down || b_down);

  const auto stage = [&](Matrix& matrix, std::int64_t rows, std::int64_t columns, bool down) {
    Stage result{.original = matrix,
                 .padded = down ? aligned_matrix(columns, rows, size).transposed()
                                : aligned_matrix(rows, columns, size),
                 .batch = matrix.batch_stride == 0 ? 1 : product.batch,
                 .offset = scratch_bytes};
    scratch_bytes += round_up(result.batch * result.padded.batch_stride * size, kStageAlignment);
    if (result.batch == 1) {
      result.padded.batch_stride = 0;
    }
    matrix = result.padded;
    return result;
  };
  const auto stage_if_unfit = [&](Matrix& matrix, std::int64_t rows, std::int64_t columns,
                                  bool down) -> std::optional<Stage> {
    if (matrix.rows == rows && matrix.columns == columns && runs_down_columns(matrix) == down &&
        matrix.line_alignment(size) == kFullAlignment) {
      return std::nullopt;
    }
    return stage(matrix, rows, columns, down);
  };

  a = stage_if_unfit(padded.a, m, k, a_down);
  b = stage_if_unfit(padded.b, k, n, b_down);
  out = stage_if_unfit(padded.out, m, n, false);
  if (!padded.addend) {
    return;
  }
  Matrix& added = *padded.addend;
  if (!product.has_row_bias()) {
    addend = stage_if_unfit(added, m, n, false);
    return;
  }
  added.rows = 1;
  if (n != added.columns || added.column_stride != 1 || added.alignment != kFullAlignment) {
    addend = stage(added, 1, n, false);
  }
  added.rows = m;
  added.row_stride = 0;
}

}  // namespace simmer::kernels
