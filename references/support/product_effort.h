#pragma once

#include <algorithm>
#include <cmath>

#include "references/core/op.h"
#include "references/support/product.h"

namespace simmer {

/// From 0 for lines on whole 16-byte chunks to 1 for lines on 2 bytes.
inline float misalignment_of(const Matrix& matrix, const Product& product) {
  const int alignment = std::max(1, matrix.line_alignment(product.element_size()));
  return std::log2(static_cast<float>(kFullAlignment) / static_cast<float>(alignment)) / 3;
}

/// A rule of thumb for a product's time on a GPU, counted in the bytes that memory moves meanwhile.
/// It only shapes features: the cost model learns how far it holds.
struct ProductEffort {
  static constexpr double kLaunch = 12e6;

  ProductEffort(const Product& product, const Work& work)
      : arithmetic(work.flops /
                   (work.tensor_cores ? 440.0 / static_cast<double>(product.element_size()) : 16)),
        traffic(work.bytes),
        misalignment(
            std::max({misalignment_of(product.a, product), misalignment_of(product.b, product),
                      misalignment_of(product.out, product)})),
        tensor_cores(work.tensor_cores) {}

  double if_aligned() const { return kLaunch + std::max(arithmetic, traffic); }

  /// Misaligned operands fall back on the tensor-core kernels of older GPUs, and on narrow loads.
  double as_laid_out() const {
    const double older_kernels = misalignment < 1 ? 3 : 6;
    return kLaunch + std::max(arithmetic * (tensor_cores && misalignment > 0 ? older_kernels : 1),
                              traffic * (1 + (2 * misalignment)));
  }

  double arithmetic;
  double traffic;
  float misalignment;
  bool tensor_cores;
};

}  // namespace simmer
