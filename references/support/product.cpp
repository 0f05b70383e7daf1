#include "references/support/product.h"

#include <ATen/Context.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "references/core/dtype_code.h"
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

std::string Matrix::layout_text(std::int64_t element_size) const {
  const int bytes = line_alignment(element_size);
  if (bytes == 0) {
    return "strided";
  }
  return (is_row_major() ? "row" : "column") + std::to_string(bytes);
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
      const auto precision = product_precision(context, device);
      attributes[kStockMode] = is_full_precision(precision) ? 0 : static_cast<int>(precision);
    }
    return attributes;
  }
  attributes[kCarveout] = context._SMCarveout_EXPERIMENTAL().value_or(0);
  if (dtype == at::kFloat) {
    const auto precision = product_precision(context, device);
    attributes[kTf32] =
        static_cast<int>(precision == Precision::TF32 && !at::NoTF32Guard::should_disable_tf32());
    attributes[kStockMode] = is_known_precision(precision) ? 0 : static_cast<int>(precision);
    return attributes;
  }
  const bool is_half = dtype == at::kHalf;
  const auto reduction = cublas_reduction(context, dtype);
  attributes[kNoSplitK] = static_cast<int>(reduction == CublasReduction::kFullWithoutSplitK);
  attributes[kStockMode] =
      static_cast<int>(reduction) + (is_half && context.allowFP16AccumulationCuBLAS() ? 4 : 0);
  return attributes;
}

std::vector<std::string> Product::attribute_names() {
  return {"scaled", "beta", "tf32", "no_split_k", "carveout", "stock_mode"};
}

bool Product::settings_hold(const Case& c) {
  const auto now = attributes(c.inputs[0].dtype, c.device.type(), 1, 0);
  return std::equal(now.begin() + kTf32, now.end(), c.attributes.begin() + kTf32);
}

void Product::apply_settings(const Case& c) {
  constexpr std::int64_t kSumsInFp16 = 4;
  const std::int64_t mode = c.attributes[kStockMode];
  const auto carveout = static_cast<std::int32_t>(c.attributes[kCarveout]);
  at::Context& context = at::globalContext();
  context.setAllowTF32CuBLAS(c.attributes[kTf32] != 0);
  set_cublas_reduction(static_cast<CublasReduction>(mode % kSumsInFp16));
  context.setAllowFP16AccumulationCuBLAS(mode >= kSumsInFp16);
  context._setSMCarveout_EXPERIMENTAL(carveout > 0 ? std::optional(carveout) : std::nullopt);
}

c10::DimVector Product::sizes_of(const TensorSpec& a, const TensorSpec& b) {
  c10::DimVector sizes = a.sizes;
  sizes.back() = b.sizes.back();
  return sizes;
}

Product::Product(std::span<const std::int64_t> attributes)
    : beta(static_cast<Beta>(attributes[kBeta])),
      tf32(attributes[kTf32] != 0),
      may_split_k(attributes[kNoSplitK] == 0),
      carveout(static_cast<int>(attributes[kCarveout])) {}

Product::Product(const Case& c) : Product(c.attributes) {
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

Product Product::grouped(const Case& c) {
  const TensorSpec& left = c.inputs[kA];
  const TensorSpec& right = c.inputs[kB];
  Product product(c.attributes);
  if (left.dim() == 2) {
    product.divided = right.dim() == 2 ? Divided::kTerms : Divided::kRows;
  } else if (right.dim() == 2) {
    product.divided = Divided::kColumns;
  }
  product.batch = (product.divided == Divided::kNothing ? left : c.inputs[kEnds]).sizes.front();
  product.a = matrix_of(left, left.sizes[left.dim() - 2], left.sizes.back());
  product.b = matrix_of(right, product.k(), right.sizes.back());

  // Stock pads the rows to whole chunks.
  const std::int64_t chunk = kFullAlignment / left.element_size();
  const std::int64_t pitch = (product.n() + chunk - 1) / chunk * chunk;
  product.result = {left.dtype, {product.m(), product.n()}, {pitch, 1}};
  if (left.dim() == right.dim()) {
    product.result.sizes.insert(product.result.sizes.begin(), product.batch);
    product.result.strides.insert(product.result.strides.begin(), product.m() * pitch);
  }
  product.out = matrix_of(product.result, product.m(), product.n());
  return product;
}

Product Product::scaled(const Case& c) {
  Product product(c);
  product.result.dtype = dtype_of_code(c.attributes[kOutDtype]);
  product.scales = c.inputs[kScaleOfB].numel() == 1 ? Scales::kWhole : Scales::kLines;
  product.sums_coarsely = c.attributes[kSumsCoarsely] != 0;
  product.factor_dtypes = {c.inputs[kA].dtype, c.inputs[kB].dtype};
  return product;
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

bool Product::has_groups_within_lines() const {
  return divided == Divided::kColumns || (divided == Divided::kRows && a.is_column_major()) ||
         (divided == Divided::kTerms && (a.is_row_major() || b.is_column_major()));
}

bool Product::has_row_bias() const {
  return addend && beta == Beta::kOne && addend->row_stride == 0 && addend->batch_stride == 0;
}

}  // namespace simmer
