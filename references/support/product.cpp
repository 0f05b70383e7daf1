#include "references/support/product.h"

#include <ATen/Context.h>

#include <numeric>
#include <utility>

#include "references/support/precision.h"

namespace simmer {
namespace {

/// The operand as it broadcasts against matrices of the given size.
Matrix matrix_of(const TensorSpec& spec, std::int64_t rows, std::int64_t columns) {
  const auto stride = [&](int from_end) {
    const int dim = spec.dim() - from_end;
    return dim < 0 || spec.sizes[dim] == 1 ? 0 : spec.strides[dim];
  };
  return {rows, columns, stride(2), stride(1), stride(3), spec.alignment};
}

}  // namespace

int Matrix::line_alignment(std::int64_t element_size) const {
  if (!is_row_major() && !is_column_major()) {
    return 0;
  }
  const std::int64_t line = is_row_major() ? pitch() : transposed().pitch();
  return static_cast<int>(std::gcd(std::gcd(line, batch_stride) * element_size, alignment));
}

[[gnu::hot]] Product::Attributes Product::attributes(at::ScalarType dtype, c10::DeviceType device,
                                                     double alpha, double beta) {
  Attributes attributes{};
  attributes[kScaled] = static_cast<int>(alpha != 1);
  if (beta != 0) {
    attributes[kBeta] = static_cast<int>(beta == 1 ? Beta::kOne : Beta::kOther);
  }
  static const at::Context& context = at::globalContext();
  if (device != c10::kCUDA) {
    if (dtype == at::kFloat) {
      const auto precision =
          context.float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
      attributes[kStockMode] = is_full_precision(precision) ? 0 : static_cast<int>(precision);
    }
    return attributes;
  }
  attributes[kCarveout] = context._SMCarveout_EXPERIMENTAL().value_or(0);
  if (dtype == at::kFloat) {
    const auto precision =
        context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL);
    attributes[kTf32] = static_cast<int>(precision == at::Float32Precision::TF32 &&
                                         !at::NoTF32Guard::should_disable_tf32());
    attributes[kStockMode] = is_known_precision(precision) ? 0 : static_cast<int>(precision);
    return attributes;
  }
  const bool is_half = dtype == at::kHalf;
  const auto reduction =
      is_half ? context.allowFP16ReductionCuBLAS() : context.allowBF16ReductionCuBLAS();
  attributes[kNoSplitK] = static_cast<int>(
      reduction == at::CuBLASReductionOption::DisallowReducedPrecisionDisallowSplitK);
  attributes[kStockMode] =
      static_cast<int>(reduction) + (is_half && context.allowFP16AccumulationCuBLAS() ? 4 : 0);
  return attributes;
}

c10::DimVector Product::sizes_of(const TensorSpec& a, const TensorSpec& b) {
  c10::DimVector sizes = a.sizes;
  sizes.back() = b.sizes.back();
  return sizes;
}

Product::Product(const Case& c)
    : beta(static_cast<Beta>(c.attributes[kBeta])),
      tf32(c.attributes[kTf32] != 0),
      may_split_k(c.attributes[kNoSplitK] == 0),
      carveout(static_cast<int>(c.attributes[kCarveout])) {
  const TensorSpec& left = c.inputs[kA];
  const TensorSpec& right = c.inputs[kB];
  const c10::DimVector sizes = sizes_of(left, right);
  result = c.destinations.empty() ? TensorSpec::contiguous(left.dtype, sizes)
                                  : c.destinations.front().spec;
  batch = left.dim() == 3 ? sizes.front() : 1;
  a = matrix_of(left, sizes[left.dim() - 2], left.sizes.back());
  b = matrix_of(right, k(), sizes.back());
  out = matrix_of(result, m(), n());
  if (beta != Beta::kZero) {
    addend = matrix_of(c.inputs.at(kAddend), m(), n());
  }
}

Product Product::with_row_major_output() const {
  Product other = *this;
  if (out.is_row_major()) {
    return other;
  }
  other.a = b.transposed();
  other.b = a.transposed();
  other.out = out.transposed();
  if (addend) {
    other.addend = addend->transposed();
  }
  std::swap(other.a_input, other.b_input);
  return other;
}

bool Product::has_row_bias() const {
  return addend && beta == Beta::kOne && addend->row_stride == 0 && addend->batch_stride == 0;
}

}  // namespace simmer
