#include "kernels/matmul/cpu/eigen_gemm.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

namespace simmer::kernels {
namespace {

template <int kOrder>
using Floats = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, kOrder>;

template <typename Visitor>
void visit(const FloatMatrix& matrix, const Visitor& visitor) {
  const Eigen::OuterStride<> pitch(matrix.pitch);
  if (matrix.row_major) {
    visitor(Eigen::Map<const Floats<Eigen::RowMajor>, Eigen::Unaligned, Eigen::OuterStride<>>(
        matrix.data, matrix.rows, matrix.columns, pitch));
  } else {
    visitor(Eigen::Map<const Floats<Eigen::ColMajor>, Eigen::Unaligned, Eigen::OuterStride<>>(
        matrix.data, matrix.rows, matrix.columns, pitch));
  }
}

/// Left alone, Eigen adds hundreds of terms in a row, and can err more than twice as much as stock.
/// Runs of √K terms err least; shorter ones than 64 cost too much speed.
Eigen::Index run_length(Eigen::Index terms) {
  constexpr Eigen::Index kShortest = 64;
  return std::max(kShortest, static_cast<Eigen::Index>(std::sqrt(terms)));
}

}  // namespace

// NOLINTNEXTLINE(readability-non-const-parameter): written through the map
void add_product(float alpha, const FloatMatrix& a, const FloatMatrix& b, float* out,
                 std::ptrdiff_t out_pitch) {
  Eigen::Map<Floats<Eigen::RowMajor>, Eigen::Unaligned, Eigen::OuterStride<>> result(
      out, a.rows, b.columns, Eigen::OuterStride<>(out_pitch));
  const Eigen::Index run = run_length(a.columns);
  visit(a, [&](const auto& left) {
    visit(b, [&](const auto& right) {
      for (Eigen::Index first = 0; first < a.columns; first += run) {
        const Eigen::Index terms = std::min(run, a.columns - first);
        result.noalias() += alpha * left.middleCols(first, terms) * right.middleRows(first, terms);
      }
    });
  });
}

}  // namespace simmer::kernels
