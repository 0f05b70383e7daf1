// mm, bmm, addmm and baddbmm, whose cases Product describes.

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "references/core/aten.h"
#include "references/support/product.h"
#include "references/support/product_effort.h"
#include "references/support/product_probes.h"

namespace simmer {
namespace {

/// Small integers whose partial sums grow with K and then cancel: a dropped term or a partial sum
/// kept in 16 bits shows as an error where there may be none.
void fill_cancelling(const at::Tensor& a, const at::Tensor& b, at::Generator& random) {
  const std::int64_t k = a.size(-1);
  const std::int64_t limit = k < (1 << 18) ? 8 : 2;  // keeps every partial sum below 2^24
  a.random_(1, limit, random);
  b.random_(1, limit, random);
  if (const std::int64_t half = k / 2; half > 0 && b.size(-2) == k) {
    a.narrow(-1, k - half, half).copy_(a.narrow(-1, 0, half));
    b.narrow(-2, k - half, half).copy_(b.narrow(-2, 0, half)).neg_();
    b.select(-2, k - 1).sub_(1);
  }
}

void fill_addend(const at::Tensor& addend, int probe, at::Generator& random) {
  if (probe == kCancellingTerms) {
    addend.random_(-4, 5, random);
    return;
  }
  addend.normal_(0, 2.5, random);
  // In the first row's last column, away from the others. A single element would hide them.
  if (probe == kNonFiniteTerms && addend.numel() > 1) {
    addend.select(-1, -1).as_strided({}, {}).fill_(std::numeric_limits<double>::quiet_NaN());
  }
}

/// Where a small result cannot fill the GPU, stock splits K. In full fp32 that also makes it
/// several times as precise, so that a pass on a larger product says nothing about this one.
bool is_thin(const Case& c, const Product& product) {
  constexpr std::int64_t kFewestResultsToFill = 1 << 18;
  return c.device.is_cuda() && product.result.dtype == at::kFloat && !product.tf32 &&
         product.result.numel() < kFewestResultsToFill;
}

class Matmul final : public Op {
 public:
  Matmul(Declaration declaration, int dim)
      : Op(std::move(declaration)), dim_(dim), has_addend_(this->declaration().inputs == 3) {}

  [[gnu::hot]] bool admit(BoundCall& call) const override {
    if (!has_addend_) {
      call.set_scalar(0, 1);
      call.set_scalar(1, 0);
    }
    const auto [alpha, beta] = call.scalars;
    std::ranges::copy(Product::attributes(call.input(0).scalar_type(), call.device, alpha, beta),
                      call.attributes.begin());
    return alpha != 0;  // BLAS libraries differ on whether a NaN then reaches the result
  }

  bool accepts(const Case& c) const override {
    if (std::ssize(c.inputs) != (has_addend_ ? 3 : 2) || c.destinations.size() > 1 ||
        (!has_addend_ && c.attributes[Product::kBeta] != 0)) {
      return false;
    }
    const TensorSpec& a = c.inputs[Product::kA];
    const TensorSpec& b = c.inputs[Product::kB];
    // In fp32 the mode is a precision that only stock has, such as BF16X9 or oneDNN's bf16.
    if (a.dtype == at::kFloat && c.attributes[Product::kStockMode] != 0) {
      return false;
    }
    const auto same_dtype = [&](const TensorSpec& spec) { return spec.dtype == a.dtype; };
    if (!is_training_dtype(a.dtype) || !std::ranges::all_of(c.inputs, same_dtype) ||
        a.dim() != dim_ || b.dim() != dim_ || a.sizes.back() != b.sizes[dim_ - 2] ||
        (dim_ == 3 && a.sizes[0] != b.sizes[0])) {
      return false;
    }
    const c10::DimVector sizes = Product::sizes_of(a, b);
    if (has_addend_ && !at::is_expandable_to(c.inputs[Product::kAddend].sizes, sizes)) {
      return false;
    }
    return std::ranges::all_of(c.destinations, [&](const Destination& out) {
      return same_dtype(out.spec) && out.spec.sizes == sizes &&
             (out.alias == Destination::kSeparate || out.alias == Product::kAddend);
    });
  }

  bool settings_hold(const Case& c) const override {
    return Product::settings_hold(c) && Op::settings_hold(c);
  }

  void apply_settings(const Case& c) const override { Product::apply_settings(c); }

  std::string class_of(const Case& c) const override {
    const Product product(c);
    const std::int64_t size = product.element_size();
    std::string text(dtype_name(product.result.dtype));
    for (const Matrix* matrix : {&product.a, &product.b, &product.out}) {
      text += " " + matrix->layout_text(size);
    }
    if (product.addend) {
      text += product.has_row_bias() ? " bias" + std::to_string(product.addend->alignment) + "/" +
                                           std::to_string(product.addend->column_stride)
                                     : " +" + product.addend->layout_text(size);
    }
    const bool in_place = !c.destinations.empty() && c.destinations[0].alias == Product::kAddend;
    const std::int64_t largest =
        std::max({c.inputs[0].span(), c.inputs[1].span(), product.result.span()});
    text += in_place ? " in-place" : "";
    text += largest > std::numeric_limits<std::int32_t>::max() ? " huge" : "";
    text += std::min({product.m(), product.n(), product.k()}) == 1 ? " vector" : "";
    text += is_thin(c, product) ? " thin" : "";
    text += " ";
    for (const std::int64_t extent : {product.m(), product.n(), product.k()}) {
      text += extent * size % kFullAlignment == 0 ? 'w' : 'r';  // whole chunks, or ragged
    }
    text += " ";
    for (const std::int64_t attribute : c.attributes) {
      text += std::to_string(attribute);
    }
    return text;
  }

  Work work(const Case& c) const override {
    const Product product(c);
    auto elements = static_cast<double>(product.result.numel());
    const double flops = 2 * elements * static_cast<double>(product.k());
    for (const TensorSpec& input : c.inputs) {
      elements += static_cast<double>(std::min(input.numel(), input.span()));
    }
    return {flops, elements * static_cast<double>(product.element_size()),
            product.tf32 || product.result.dtype != at::kFloat};
  }

  Features features(const Case& c) const override {
    const Product product(c);
    const auto scale = [](std::int64_t extent, float typical) {
      return (std::log2(static_cast<float>(extent)) - typical) / 4;
    };
    const auto misalignment = [&](const Matrix& matrix) {
      return misalignment_of(matrix, product);
    };
    const auto flag = [](bool is_set) { return is_set ? 1.0F : 0.0F; };
    const Work needed = work(c);
    const ProductEffort effort(product, needed);
    // Few tiles and a long K are where stock splits K.
    const std::int64_t tiles =
        product.batch * (((product.m() - 1) / 128) + 1) * (((product.n() - 1) / 128) + 1);
    return {scale(product.m(), 10),
            scale(product.n(), 10),
            scale(product.k(), 10),
            scale(product.batch, 0),
            misalignment(product.a),
            misalignment(product.b),
            misalignment(product.out),
            effort.misalignment,
            flag(!product.a.is_row_major()),
            flag(!product.b.is_row_major()),
            flag(product.addend.has_value()),
            flag(product.element_size() == 4),
            flag(!needed.tensor_cores),
            static_cast<float>(std::log2(effort.arithmetic / effort.traffic)) / 4,
            static_cast<float>(std::log(effort.as_laid_out() / effort.if_aligned())),
            scale(tiles, 7),
            scale(product.k(), 10) - scale(tiles, 7)};
  }

  std::vector<Probe> probes(const Case& c) const override { return product_probes(*this, c); }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const Product product(c);
    const at::Tensor a = writable(operands.inputs[Product::kA]);
    const at::Tensor b = writable(operands.inputs[Product::kB]);
    if (probe == kCancellingTerms) {
      fill_cancelling(a, b, random);
    } else {
      fill_factors(a, b, probe, random);
    }
    // With beta 0 the addend keeps its poison, which must not reach the result.
    if (product.addend) {
      fill_addend(writable(operands.inputs[Product::kAddend]), probe, random);
    }
    // Except on the exact probe, factors that 16 bits cannot hold, so that rounding them shows.
    const auto [alpha, beta] =
        probe == kCancellingTerms ? std::pair(-2.0, 0.5) : std::pair(-1.7, 0.3);
    const double usual_beta = product.addend ? 1 : 0;
    operands.scalars = {c.attributes[Product::kScaled] != 0 ? alpha : 1,
                        product.beta == Product::Beta::kOther ? beta : usual_beta};
  }

  std::vector<Axis> axes(const Case& c) const override {
    const Product product(c);
    const auto axis = [&](int from_end, bool in_a, bool in_b) {
      const int dim = dim_ - from_end;
      Axis result{product.result.sizes[dim],
                  {in_a ? dim : Axis::kAbsent, in_b ? dim : Axis::kAbsent},
                  {dim}};
      if (has_addend_) {
        result.input_dims.push_back(
            std::max(c.inputs[Product::kAddend].dim() - from_end, Axis::kAbsent));
      }
      return result;
    };
    std::vector<Axis> axes{axis(1, false, true), axis(2, true, false)};
    if (dim_ == 3) {
      axes.push_back(axis(3, true, true));
    }
    return axes;
  }

  std::vector<Truth> reference(const Case& /*c*/, const Operands& operands) const override {
    const at::Tensor& a = operands.inputs[Product::kA];
    const at::Tensor& b = operands.inputs[Product::kB];
    const double alpha = operands.scalars[0];
    const double beta = operands.scalars[1];
    const at::Tensor value = a.matmul(b).mul_(alpha);
    const at::Tensor squares = a.square().matmul(b.square()).mul_(alpha * alpha);
    if (beta != 0) {
      const at::Tensor term = operands.inputs[Product::kAddend].mul(beta);
      value.add_(term);
      squares.add_(term.square());
    }
    return {{value, squares.sqrt()}};
  }

 private:
  int dim_;
  bool has_addend_;
};

/// Alpha or beta. Stock judges a value that some dtype cannot hold.
template <int kIndex>
struct Factor : role::Role {
  static bool take(const at::Scalar& factor, BoundCall& call) {
    constexpr double kLargestHalf = 65504;
    const double value = role::real_of(factor, kLargestHalf).value_or(kNotANumber);
    call.set_scalar(kIndex, value);
    return value == 0 || std::isnormal(static_cast<float>(value));
  }
  /// The usual values come from the case, so that a predicate sees them.
  static double give(const Call& call) {
    const auto beta = static_cast<Product::Beta>(call.attributes[Product::kBeta]);
    if (kIndex == 0 ? call.attributes[Product::kScaled] != 0 : beta == Product::Beta::kOther) {
      return call.scalars[kIndex];
    }
    return kIndex == 1 && beta == Product::Beta::kZero ? 0 : 1;
  }
};

template <typename Plain, typename PlainInto, typename Added, typename AddedInto,
          typename AddedInPlace>
bool declare_products(const std::string& plain, const std::string& added,
                      const std::string& batch) {
  using namespace role;
  using A = Input<Product::kA>;
  using B = Input<Product::kB>;
  using Addend = Input<Product::kAddend>;
  const std::string operands = "[" + batch + "m,k] [" + batch + "k,n]";
  const std::string addend = batch.empty() ? "[n]" : "[" + batch + "m,n]";
  Declaration op{.name = plain,
                 .family = "matmul",
                 .inputs = 2,
                 .attributes = Product::attribute_names(),
                 .overloads = {hook<Plain>(), hook<PlainInto, A, B, Output>()},
                 .on_cpu = true,
                 .probes = {{"normal data"}, {"cancelling integers", true}, {"NaN and infinity"}},
                 .typical = operands,
                 .example = operands,
                 .opinfo = {plain}};
  declare<Matmul>(op, batch.empty() ? 2 : 3);

  op.name = added;
  op.inputs = 3;
  op.overloads = {hook<Added, Addend, A, B, Factor<1>, Factor<0>>(),
                  hook<AddedInto, Addend, A, B, Factor<1>, Factor<0>, Output>(),
                  hook<AddedInPlace, InPlace<Product::kAddend>, A, B, Factor<1>, Factor<0>>()};
  op.typical = operands + " " + addend + " beta=1";
  op.example = addend + " " + operands;
  op.opinfo = {added};
  declare<Matmul>(op, batch.empty() ? 2 : 3);
  return true;
}

const bool kHasProducts =
    declare_products<aten::mm, aten::mm_out, aten::addmm, aten::addmm_out, aten::addmm_>(
        "mm", "addmm", "") &&
    declare_products<aten::bmm, aten::bmm_out, aten::baddbmm, aten::baddbmm_out, aten::baddbmm_>(
        "bmm", "baddbmm", "3,");

}  // namespace

}  // namespace simmer
