#include "kernels/cpu_matmul/eigen_gemm.h"

#include <Eigen/Core>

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

}  // namespace

// NOLINTNEXTLINE(readability-non-const-parameter): written through the map
void add_product(float alpha, const FloatMatrix& a, const FloatMatrix& b, float* out,
                 std::ptrdiff_t out_pitch) {
  Eigen::Map<Floats<Eigen::RowMajor>, Eigen::Unaligned, Eigen::OuterStride<>> result(
      out, a.rows, b.columns, Eigen::OuterStride<>(out_pitch));
  visit(a, [&](const auto& left) {
    visit(b, [&](const auto& right) { result.noalias() += alpha * left * right; });
  });
}

}  // namespace simmer::kernels
