#pragma once

#include <cstddef>

namespace simmer::kernels {

/// A matrix of floats whose rows, or else columns, are dense.
struct FloatMatrix {
  const float* data;
  std::ptrdiff_t rows;
  std::ptrdiff_t columns;
  std::ptrdiff_t pitch;
  bool row_major;
};

/// out += alpha · a × b for a row-major `out`, on the calling thread. On x86-64 it needs AVX2 and
/// FMA.
void add_product(float alpha, const FloatMatrix& a, const FloatMatrix& b, float* out,
                 std::ptrdiff_t out_pitch);

}  // namespace simmer::kernels
