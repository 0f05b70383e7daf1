// _grouped_mm, whose cases Product::grouped describes. The groups' ends are data.

#include <ATen/ops/arange.h>
#include <ATen/ops/rand.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "references/core/aten.h"
#include "references/core/undefined_results.h"
#include "references/support/input_or_none.h"
#include "references/support/product.h"
#include "references/support/product_probes.h"
#include "references/support/transfer.h"

/// Stock multiplies fp32 group by group, with new sizes in every step.
template <>
inline constexpr bool simmer::kHidesItsParts<simmer::aten::_grouped_mm> = true;

namespace simmer::grouped_mm {
namespace {

using enum Product::Divided;

/// Stock's own condition.
bool has_aligned_lines(const TensorSpec& spec) {
  const auto lies_along = [&](int along, int across) {
    return spec.strides[along] == 1 && spec.strides[across] >= spec.sizes[along];
  };
  const int last = spec.dim() - 1;
  const bool is_column_major = lies_along(last - 1, last);
  const std::int64_t pitch = spec.strides[is_column_major ? last : last - 1];
  return spec.alignment == kFullAlignment && (is_column_major || lies_along(last, last - 1)) &&
         pitch * spec.element_size() % kFullAlignment == 0;
}

/// The extent that the groups divide, or 0.
std::int64_t divided_extent(const Product& product) {
  return std::array{std::int64_t{0}, product.m(), product.n(), product.k()}.at(
      static_cast<std::size_t>(product.divided));
}

/// Ordinary data has groups of similar size that cover the extent. In the others the sizes differ
/// widely, the second and the last group are empty, and a tail belongs to none.
void fill_ends(const at::Tensor& ends, std::int64_t extent, int probe, at::Generator& random) {
  const bool is_ordinary = probe == kNormalTerms;
  const at::Tensor shares = at::rand(ends.sizes(), random, ends.options().dtype(at::kDouble));
  if (is_ordinary) {
    shares.add_(1);
  } else {
    shares.pow_(3).add_(0x1p-20);
    shares.slice(0, 1, 2).zero_();
    shares.slice(0, std::max<std::int64_t>(3, ends.numel() - 1)).zero_();
  }
  const std::int64_t covered = is_ordinary ? extent : extent - (extent / 16);
  ends.copy_(shares.cumsum(0).div_(shares.sum()).mul_(covered).round_());
}

/// Puts NaN at the ends of a few groups and in the tail, from where it must not spread.
void poison_edges(const at::Tensor& tensor, int dim, const at::Tensor& ends) {
  const at::Tensor places = at::arange(tensor.size(dim), ends.options());
  const at::Tensor is_edge = places.ge(ends[-1])
                                 .logical_or_(places.eq(ends[0]))
                                 .logical_or_(places.eq(ends[ends.numel() / 2] - 1));
  tensor.select(1 - dim, tensor.size(1 - dim) / 2).masked_fill_(is_edge, kNotANumber);
}

class GroupedMatmul final : public Op, public UndefinedResults {
 public:
  using Op::Op;

  bool admit(BoundCall& call) const override {
    std::ranges::copy(Product::attributes(call.input(0).scalar_type(), call.device, 1, 0),
                      call.attributes.begin());
    return true;
  }

  bool accepts(const Case& c) const override {
    if (!is_functional(c) || c.attributes[Product::kScaled] != 0 ||
        c.attributes[Product::kBeta] != 0) {
      return false;
    }
    const TensorSpec& a = c.inputs[Product::kA];
    const TensorSpec& b = c.inputs[Product::kB];
    const auto is_factor = [&](const TensorSpec& spec) {
      return spec.dtype == a.dtype && (spec.dim() == 2 || spec.dim() == 3) &&
             has_aligned_lines(spec);
    };
    if (!is_training_dtype(a.dtype) || !is_factor(a) || !is_factor(b) ||
        a.sizes.back() != b.sizes[b.dim() - 2] || !has_valid_groups(c)) {
      return false;
    }
    if (a.dtype == at::kFloat) {
      return c.attributes[Product::kStockMode] == 0;  // or it is a precision that only stock has
    }
    // In bf16, stock fails on the GPU if a group ends within a chunk of a line.
    return a.dtype == at::kHalf || !Product::grouped(c).has_groups_within_lines();
  }

  bool settings_hold(const Case& c) const override {
    return Product::settings_hold(c) && Op::settings_hold(c);
  }

  void apply_settings(const Case& c) const override { Product::apply_settings(c); }

  std::string class_of(const Case& c) const override {
    constexpr std::array kDivided{"batch", "rows", "columns", "terms"};
    const Product product = Product::grouped(c);
    std::string text = std::string(dtype_name(product.result.dtype)) + " " +
                       kDivided.at(static_cast<std::size_t>(product.divided));
    for (const Matrix* matrix : {&product.a, &product.b}) {
      text += " " + matrix->layout_text(product.element_size());
    }
    text +=
        c.inputs[0].is_huge() || c.inputs[1].is_huge() || product.result.is_huge() ? " huge " : " ";
    for (const std::int64_t extent : {product.m(), product.n(), product.k()}) {
      text += extent * product.element_size() % kFullAlignment == 0 ? 'w' : 'r';
    }
    text += " ";
    for (const std::int64_t attribute : c.attributes) {
      text += std::to_string(attribute);
    }
    return text;
  }

  Work work(const Case& c) const override {
    const Product product = Product::grouped(c);
    const auto count = [](std::int64_t value) { return static_cast<double>(value); };
    return {2 * count(product.m()) * count(product.n()) * count(product.k()) *
                count(product.divided == kNothing ? product.batch : 1),
            count(c.inputs[0].bytes()) + count(c.inputs[1].bytes()) + count(product.result.bytes()),
            product.tf32 || product.result.dtype != at::kFloat};
  }

  Features features(const Case& c) const override {
    const Product product = Product::grouped(c);
    const auto of_a_group = [&](std::int64_t extent, Product::Divided which) {
      const auto groups = static_cast<float>(product.divided == which ? product.batch : 1);
      return (std::log2(static_cast<float>(extent) / groups) - 10) / 4;
    };
    const auto flag = [](bool is_set) { return is_set ? 1.0F : 0.0F; };
    return {of_a_group(product.m(), kRows),
            of_a_group(product.n(), kColumns),
            of_a_group(product.k(), kTerms),
            (std::log2(static_cast<float>(product.batch)) - 4) / 4,
            flag(product.divided == kTerms),
            flag(product.result.dtype != at::kBFloat16),  // stock multiplies one group at a time
            flag(!work(c).tensor_cores)};
  }

  /// Those that belong to no group.
  void clear_undefined(const Call& call, const Outputs& outputs) const override {
    if (outputs.size() == 1 && outputs[0].dim() == 2) {
      const at::Tensor& ends = *call.inputs[Product::kEnds];
      const at::Tensor lines = call.inputs[Product::kA]->dim() == 2 ? outputs[0] : outputs[0].t();
      lines.masked_fill_(at::arange(lines.size(0), ends.options()).ge(ends[-1]).unsqueeze(1), 0);
    }
  }

  std::vector<Probe> probes(const Case& c) const override { return product_probes(*this, c); }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const Product product = Product::grouped(c);
    const at::Tensor a = writable(operands.inputs[Product::kA]);
    const at::Tensor b = writable(operands.inputs[Product::kB]);
    if (probe == kCancellingTerms) {
      a.random_(-3, 4, random);
      b.random_(-3, 4, random);
    } else {
      fill_factors(a, b, probe, random);
    }
    if (product.divided == kNothing) {
      return;
    }
    const at::Tensor& ends = operands.inputs[Product::kEnds];
    fill_ends(ends, divided_extent(product), probe, random);
    if (probe == kNonFiniteTerms && a.dim() == 2) {
      poison_edges(a, product.divided == kRows ? 0 : 1, ends);
    }
    if (probe == kNonFiniteTerms && b.dim() == 2) {
      poison_edges(b, product.divided == kColumns ? 1 : 0, ends);
    }
  }

  /// A piece of the divided extent would no longer match the ends.
  std::vector<Axis> axes(const Case& c) const override {
    constexpr int kAbsent = Axis::kAbsent;
    const Product product = Product::grouped(c);
    const int last = product.result.dim() - 1;
    std::vector<Axis> axes;
    if (product.divided != kColumns) {
      axes.push_back({product.n(), {kAbsent, c.inputs[Product::kB].dim() - 1, kAbsent}, {last}});
    }
    if (product.divided != kRows) {
      axes.push_back(
          {product.m(), {c.inputs[Product::kA].dim() - 2, kAbsent, kAbsent}, {last - 1}});
    }
    return axes;
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const Product product = Product::grouped(c);
    const at::Tensor& a = operands.inputs[Product::kA];
    const at::Tensor& b = operands.inputs[Product::kB];
    if (product.divided == kNothing) {
      return {{a.bmm(b), a.square().bmm(b.square()).sqrt()}};
    }
    const at::Tensor value = product.divided == kTerms
                                 ? a.new_zeros({product.batch, a.size(0), b.size(1)})
                                 : a.new_zeros({a.size(-2), b.size(-1)});
    const at::Tensor squares = value.clone();
    const at::Tensor ends = transferred(operands.inputs[Product::kEnds], c10::kCPU);
    const int* const end = ends.const_data_ptr<int>();
    for (std::int64_t group = 0; group < product.batch; ++group) {
      // `rows` is the extent along the tensor's rows.
      const auto share = [&](const at::Tensor& tensor, Product::Divided rows) {
        return tensor.dim() == 3 ? tensor[group]
                                 : tensor.slice(product.divided == rows ? 0 : 1,
                                                group == 0 ? 0 : end[group - 1], end[group]);
      };
      const at::Tensor left = share(a, kRows);
      const at::Tensor right = share(b, kTerms);
      share(value, kRows).copy_(left.mm(right));
      share(squares, kRows).copy_(left.square().mm(right.square()));
    }
    return {{value, squares.sqrt()}};
  }

 private:
  static bool has_valid_groups(const Case& c) {
    constexpr std::int64_t kMostGroups = 1023;  // stock's limit in bf16
    const TensorSpec& a = c.inputs[Product::kA];
    const TensorSpec& b = c.inputs[Product::kB];
    const TensorSpec& ends = c.inputs[Product::kEnds];
    const bool is_batch = a.dim() == 3 && b.dim() == 3;
    if (is_batch ? ends.defined()
                 : ends.dtype != at::kInt || ends.dim() != 1 || !ends.is_contiguous()) {
      return false;
    }
    const std::int64_t groups = (is_batch ? a : ends).sizes.front();
    return groups <= kMostGroups && (a.dim() == 2 || a.sizes.front() == groups) &&
           (b.dim() == 2 || b.sizes.front() == groups);
  }
};

const Op& kGroupedMatmul = declare<GroupedMatmul>(
    {.name = "grouped_mm",
     .inputs = 3,
     .attributes = Product::attribute_names(),
     .overloads = {hook<aten::_grouped_mm, role::Input<Product::kA>, role::Input<Product::kB>,
                        role::InputOrNone<Product::kEnds>, role::Hidden<role::None>,
                        role::Hidden<role::None>>()},
     .probes = {{"normal data"}, {"integers in uneven groups", true}, {"NaN and infinity"}},
     .typical = "[m,k] [4,k,n] i32[4]",
     .example = "[4,m,64] [4,64,128] none"});

}  // namespace
}  // namespace simmer::grouped_mm
