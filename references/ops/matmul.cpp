#include "references/ops/matmul.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/mm.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "references/support/overrides.h"
#include "references/support/product_effort.h"

namespace simmer {
namespace {

enum ProbeKind : std::uint8_t { kNormal, kCancelling, kNonFinite };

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
  if (probe == kCancelling) {
    addend.random_(-4, 5, random);
    return;
  }
  addend.normal_(0, 2.5, random);
  // In the first row's last column, away from the others. A single element would hide them.
  if (probe == kNonFinite && addend.numel() > 1) {
    addend.select(-1, -1).as_strided({}, {}).fill_(std::numeric_limits<double>::quiet_NaN());
  }
}

/// The layout of a matrix, and how well its lines are aligned.
std::string layout_text(const Matrix& matrix, std::int64_t element_size) {
  const int alignment = matrix.line_alignment(element_size);
  if (alignment == 0) {
    return "strided";
  }
  return (matrix.is_row_major() ? "row" : "column") + std::to_string(alignment);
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
  Matmul(std::string name, int dim, bool has_addend)
      : Op(std::move(name), {"scaled", "beta", "tf32", "no_split_k", "carveout", "stock_mode"}),
        dim_(dim),
        has_addend_(has_addend) {}

  std::string family() const override { return "matmul"; }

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
    if ((a.dtype != at::kFloat && a.dtype != at::kBFloat16 && a.dtype != at::kHalf) ||
        !std::ranges::all_of(c.inputs, same_dtype) || a.dim() != dim_ || b.dim() != dim_ ||
        a.sizes.back() != b.sizes[dim_ - 2] || (dim_ == 3 && a.sizes[0] != b.sizes[0])) {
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
    const auto now = Product::attributes(c.inputs[0].dtype, c.device.type(), 1, 0);
    return std::equal(now.begin() + Product::kTf32, now.end(),
                      c.attributes.begin() + Product::kTf32) &&
           !has_overridden_stock(c);
  }

  std::string class_of(const Case& c) const override {
    const Product product(c);
    const std::int64_t size = product.element_size();
    std::string text(dtype_name(product.result.dtype));
    for (const Matrix* matrix : {&product.a, &product.b, &product.out}) {
      text += " " + layout_text(*matrix, size);
    }
    if (product.addend) {
      text += product.has_row_bias() ? " bias" + std::to_string(product.addend->alignment) + "/" +
                                           std::to_string(product.addend->column_stride)
                                     : " +" + layout_text(*product.addend, size);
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

  Outputs stock(const Call& call) const override {
    const at::Tensor& a = *call.inputs[Product::kA];
    const at::Tensor& b = *call.inputs[Product::kB];
    const at::Tensor& addend = *call.inputs.back();
    const double alpha = call.scalars[0];
    const double beta = call.scalars[1];
    if (call.destinations.empty()) {
      if (has_addend_) {
        return {(dim_ == 2 ? at::_ops::addmm::call : at::_ops::baddbmm::call)(addend, a, b, beta,
                                                                              alpha)};
      }
      return {dim_ == 2 ? at::mm(a, b) : at::bmm(a, b)};
    }
    at::Tensor out = *call.destinations.front();
    if (has_addend_) {
      (dim_ == 2 ? at::_ops::addmm_out::call : at::_ops::baddbmm_out::call)(addend, a, b, beta,
                                                                            alpha, out);
    } else {
      (dim_ == 2 ? at::_ops::mm_out::call : at::_ops::bmm_out::call)(a, b, out);
    }
    return {};
  }

  std::vector<Probe> probes(const Case& /*c*/) const override {
    return {{"normal data"}, {"cancelling integers", true}, {"NaN and infinity"}};
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const Product product(c);
    const at::Tensor a = writable(operands.inputs[Product::kA]);
    const at::Tensor b = writable(operands.inputs[Product::kB]);
    if (probe == kCancelling) {
      fill_cancelling(a, b, random);
    } else {
      a.normal_(0, 1, random);
      b.normal_(0, 1 / std::sqrt(static_cast<double>(product.k())), random);
    }
    if (probe == kNonFinite) {
      a.select(-1, 0).select(-1, -1).fill_(std::numeric_limits<double>::infinity());
      b.select(-1, 0).select(-1, -1).fill_(std::numeric_limits<double>::quiet_NaN());
    }
    // With beta 0 the addend keeps its poison, which must not reach the result.
    if (product.addend) {
      fill_addend(writable(operands.inputs[Product::kAddend]), probe, random);
    }
    // Except on the exact probe, factors that 16 bits cannot hold, so that rounding them shows.
    const auto [alpha, beta] = probe == kCancelling ? std::pair(-2.0, 0.5) : std::pair(-1.7, 0.3);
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
  bool has_overridden_stock(const Case& c) const {
    namespace ops = at::_ops;
    const auto backend = c.device.is_cuda() ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU;
    if (dim_ == 2) {
      return has_addend_ ? is_overridden<ops::addmm>(backend) : is_overridden<ops::mm>(backend);
    }
    return has_addend_ ? is_overridden<ops::baddbmm>(backend) : is_overridden<ops::bmm>(backend);
  }

  int dim_;
  bool has_addend_;
};

}  // namespace

[[gnu::hot]] const Op& mm_op() {
  static const auto* const op = new Matmul("mm", 2, false);
  return *op;
}

[[gnu::hot]] const Op& addmm_op() {
  static const auto* const op = new Matmul("addmm", 2, true);
  return *op;
}

[[gnu::hot]] const Op& bmm_op() {
  static const auto* const op = new Matmul("bmm", 3, false);
  return *op;
}

[[gnu::hot]] const Op& baddbmm_op() {
  static const auto* const op = new Matmul("baddbmm", 3, true);
  return *op;
}

std::vector<const Op*> matmul_ops() { return {&mm_op(), &addmm_op(), &bmm_op(), &baddbmm_op()}; }

}  // namespace simmer
