// Products on the CPU with Eigen: on the calling thread, or in bands of rows on TBB's threads.
//
// 16-bit operands are widened to fp32 first, which is much faster than stock on a CPU without
// 16-bit arithmetic.

#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <tbb/parallel_for.h>

#include <Eigen/Core>
#include <algorithm>
#include <future>
#include <type_traits>
#include <utility>

#include "kernels/common/embedded.h"
#include "kernels/common/integer_math.h"
#include "kernels/matmul/cpu/eigen_gemm.h"
#include "kernels/matmul/product_call.h"
#include "references/core/registry.h"
#include "references/support/blocked_signals.h"
#include "references/support/product.h"

namespace simmer::kernels {
namespace {

/// Calls `visit(row, column)` for every element, in the order that memory has them.
template <typename Visit>
void for_each_element(std::int64_t rows, std::int64_t columns, const Visit& visit) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      visit(row, column);
    }
  }
}

template <typename T>
class EigenPlan final : public Plan {
 public:
  EigenPlan(Product product, int threads) : product_(std::move(product)), threads_(threads) {}

  Outputs run(const Call& call, Memory& memory) const override {
    ProductCall data(product_, call, memory);
    const Product& p = product_;
    const std::int64_t floats = (is_usable(p.a) ? 0 : p.m() * p.k()) +
                                (is_usable(p.b) ? 0 : p.k() * p.n()) +
                                (is_usable_output() ? 0 : p.m() * p.n());
    const c10::DataPtr scratch =
        floats > 0 ? memory.scratch(floats * std::int64_t{sizeof(float)}) : c10::DataPtr();
    for (std::int64_t index = 0; index < p.batch; ++index) {
      multiply(data, index, call.scalars, static_cast<float*>(scratch.get()));
    }
    return std::move(data.outputs);
  }

 private:
  static bool is_usable(const Matrix& matrix) {
    return std::is_same_v<T, float> && (matrix.is_row_major() || matrix.is_column_major());
  }

  bool is_usable_output() const { return is_usable(product_.out) && product_.out.is_row_major(); }

  /// The operand in place if Eigen can read it, or else a copy in `scratch`, which moves past it.
  static FloatMatrix as_floats(const Matrix& matrix, const T* data, float*& scratch) {
    const bool row_major = matrix.is_row_major() || !matrix.is_column_major();
    const Matrix lines = row_major ? matrix : matrix.transposed();
    if constexpr (std::is_same_v<T, float>) {
      if (is_usable(matrix)) {
        return {data, matrix.rows, matrix.columns, lines.pitch(), row_major};
      }
    }
    float* const copy = std::exchange(scratch, scratch + (lines.rows * lines.columns));
    for_each_element(lines.rows, lines.columns, [&](std::int64_t row, std::int64_t column) {
      copy[(row * lines.columns) + column] = data[lines.offset(row, column)];
    });
    return {copy, matrix.rows, matrix.columns, lines.columns, row_major};
  }

  void multiply(const ProductCall& data, std::int64_t index, std::span<const double> scalars,
                float* scratch) const {
    const Product& p = product_;
    const auto at = [&](const void* base, const Matrix& matrix) {
      return static_cast<const T*>(base) + (index * matrix.batch_stride);
    };
    const FloatMatrix a = as_floats(p.a, at(data.a, p.a), scratch);
    const FloatMatrix b = as_floats(p.b, at(data.b, p.b), scratch);
    T* const out = static_cast<T*>(data.out) + (index * p.out.batch_stride);
    const bool direct = is_usable_output();
    float* const sums = direct ? reinterpret_cast<float*>(out) : scratch;
    const std::int64_t pitch = direct ? p.out.pitch() : p.n();
    const auto alpha = static_cast<float>(scalars[0]);
    const auto beta = static_cast<float>(scalars[1]);

    in_bands([&](std::int64_t first, std::int64_t rows) {
      float* const band = sums + (first * pitch);
      for_each_element(rows, p.n(), [&](std::int64_t row, std::int64_t column) {
        band[(row * pitch) + column] =
            p.addend ? beta * static_cast<float>(
                                  at(data.addend, *p.addend)[p.addend->offset(first + row, column)])
                     : 0.0F;
      });
      const float* const a_band = a.data + (first * (a.row_major ? a.pitch : 1));
      add_product(alpha, {a_band, rows, a.columns, a.pitch, a.row_major}, b, band, pitch);
      if (!direct) {
        for_each_element(rows, p.n(), [&](std::int64_t row, std::int64_t column) {
          out[p.out.offset(first + row, column)] = band[(row * pitch) + column];
        });
      }
    });
  }

  /// The bands are fixed by the plan, so the bits do not depend on which thread takes which.
  template <typename Body>
  void in_bands(const Body& body) const {
    const std::int64_t rows = product_.m();
    if (threads_ == 1) {
      body(0, rows);
      return;
    }
    const std::int64_t height = ceil_div(rows, threads_);
    const BlockedSignals blocked;
    // Had the job's thread called TBB, its forked children could hang in TBB's destructors.
    std::async(std::launch::async, [&] {
      tbb::parallel_for(std::int64_t{0}, rows, height,
                        [&](std::int64_t first) { body(first, std::min(height, rows - first)); });
    }).get();
  }

  Product product_;
  int threads_;
};

template <bool kParallel>
class EigenProduct final : public Implementation {
 public:
  EigenProduct()
      : Implementation({.name = kParallel ? "eigen_tbb" : "eigen", .device = c10::kCPU}) {}

  std::string fingerprint() const override {
    return fmt::format("{} eigen {}.{}", source_hash(__FILE__), EIGEN_MAJOR_VERSION,
                       EIGEN_MINOR_VERSION);
  }

  bool supports(const Case& /*c*/) const override {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") == 0 || __builtin_cpu_supports("fma") == 0) {
      return false;
    }
#endif
    return !kParallel || at::get_num_threads() > 1;
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& /*configuration*/,
                                Wait /*wait*/) const override {
    const Product product = Product(c).with_row_major_output();
    const int threads = kParallel ? at::get_num_threads() : 1;
    if (product.result.dtype == at::kFloat) {
      return std::make_unique<EigenPlan<float>>(product, threads);
    }
    if (product.result.dtype == at::kHalf) {
      return std::make_unique<EigenPlan<at::Half>>(product, threads);
    }
    return std::make_unique<EigenPlan<at::BFloat16>>(product, threads);
  }
};

const Registered<EigenProduct<false>> kSerial({"matmul"});
const Registered<EigenProduct<true>> kBanded({"matmul"});

}  // namespace
}  // namespace simmer::kernels
