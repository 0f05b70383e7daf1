#include "references/ops/embedding.h"

#include <algorithm>
#include <limits>

#include "references/core/aten.h"
#include "references/support/rows.h"

namespace simmer {
namespace {

class EmbeddingBackwardOp final : public Op {
 public:
  enum Probes : std::uint8_t { kNormal, kRepeated, kNonFinite };

  using Op::Op;

  /// Stock needs no sort for few tokens.
  bool admit(BoundCall& call) const override { return has_enough(call.input(1).numel(), 2048); }

  bool accepts(const Case& c) const override {
    if (!is_functional(c)) {
      return false;
    }
    constexpr std::int64_t kMostExtent = 1 << 30;
    constexpr std::int64_t kMostWidth = 1 << 20;
    const TensorSpec& cotangent = c.inputs[0];
    const TensorSpec& indices = c.inputs[1];
    const std::int64_t rows = c.attributes[EmbeddingBackward::kRows];
    const std::int64_t padding = c.attributes[EmbeddingBackward::kPadding];
    return is_training_dtype(cotangent.dtype) && cotangent.is_contiguous() &&
           (indices.dtype == at::kLong || indices.dtype == at::kInt) &&
           cotangent.dim() == indices.dim() + 1 &&
           std::equal(indices.sizes.begin(), indices.sizes.end(), cotangent.sizes.begin()) &&
           indices.numel() <= kMostExtent && cotangent.sizes.back() <= kMostWidth && rows > 0 &&
           rows <= kMostExtent && padding >= -1 && padding < rows;
  }

  std::string class_of(const Case& c) const override {
    const EmbeddingBackward problem(c);
    return rows::class_of(c.inputs[0], problem.columns) + " " +
           std::string(dtype_name(c.inputs[1].dtype)) + (problem.padding_row < 0 ? "" : " padded");
  }

  Work work(const Case& c) const override {
    const EmbeddingBackward problem(c);
    const auto terms = static_cast<double>(c.inputs[0].numel());
    return {terms, (terms + static_cast<double>(problem.result.numel())) *
                       static_cast<double>(problem.result.element_size())};
  }

  Features features(const Case& c) const override {
    const EmbeddingBackward problem(c);
    Features features = rows::features(problem.tokens, problem.columns);
    features.push_back(rows::features(problem.rows, problem.columns).front());
    return features;
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const EmbeddingBackward problem(c);
    const at::Tensor cotangent = operands.inputs[0].view({-1, problem.columns});
    const at::Tensor indices = writable(operands.inputs[1]);
    const at::Tensor drawn = indices.new_empty({indices.numel()});
    const auto every = [&](std::int64_t step, std::int64_t first) {
      return drawn.slice(0, first, std::nullopt, step);
    };
    // As in text, a few indices are far more frequent than the rest.
    drawn.random_(0, probe == kRepeated ? std::min<std::int64_t>(problem.rows, 37) : problem.rows,
                  random);
    every(8, 0).fill_(problem.rows - 1);
    every(16, 1).fill_(std::max<std::int64_t>(problem.padding_row, 0));
    indices.copy_(drawn.view(indices.sizes()));
    if (probe == kRepeated) {
      cotangent.random_(-8, 9, random);
    } else {
      cotangent.normal_(0, 1, random);
    }
    if (probe == kNonFinite) {
      cotangent.slice(0, 0, 3).select(1, 0).fill_(std::numeric_limits<double>::infinity());
      cotangent.select(0, -1).select(0, -1).fill_(std::numeric_limits<double>::quiet_NaN());
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    return {{EmbeddingBackward(c).columns, {c.inputs[0].dim() - 1, Axis::kAbsent}, {1}}};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const EmbeddingBackward problem(c);
    const at::Tensor indices = operands.inputs[1].flatten();
    const at::Tensor terms = operands.inputs[0]
                                 .reshape({problem.tokens, -1})
                                 .masked_fill(indices.eq(problem.padding_row).unsqueeze(1), 0);
    const at::Tensor zeros = terms.new_zeros({problem.rows, terms.size(1)});
    return {
        {zeros.index_add(0, indices, terms), zeros.index_add(0, indices, terms.square()).sqrt()}};
  }
};

const Op& kEmbeddingBackward = declare<EmbeddingBackwardOp>(
    {.name = "embedding_backward",
     .inputs = 2,
     .attributes = {"rows", "padding"},
     .overloads =
         {hook<aten::embedding_dense_backward, role::Input<0>, role::Input<1>,
               role::Integer<EmbeddingBackward::kRows>, role::Integer<EmbeddingBackward::kPadding>,
               role::Hidden<role::Only<false>>>()},
     .fewest_elements = 1,
     .probes = {{"normal data"}, {"integers on repeated indices", true}, {"NaN and infinity"}},
     .typical = "[m,n] i64[m] rows=1000 padding=-1",
     .entry = "aten::embedding",
     .example = "[m,n] i64[4099]",
     .opinfo = {"nn.functional.embedding"}});

}  // namespace

}  // namespace simmer
