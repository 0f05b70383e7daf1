#include "references/ops/rope.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <limits>
#include <utility>

#include "references/core/registry.h"
#include "references/support/packs.h"
#include "references/support/rows.h"

namespace simmer {
namespace {

enum ProbeKind : std::uint8_t { kNormal, kIntegers, kNonFinite };

class RopeOp final : public Op {
 public:
  RopeOp(std::string name, bool backward) : Op(std::move(name), {}), backward_(backward) {}

  std::string family() const override { return "rope"; }

  bool accepts(const Case& c) const override {
    const auto is_usable = [](const TensorSpec& spec) {
      return rows::is_training_dtype(spec.dtype) && spec.dim() == Rope::kDims &&
             has_dense_rows(spec) && !spec.may_overlap_itself();
    };
    if (c.inputs.size() != 3 || !c.destinations.empty() ||
        !std::ranges::all_of(c.inputs, is_usable)) {
      return false;
    }
    const TensorSpec& x = c.inputs[Rope::kX];
    const TensorSpec& cos = c.inputs[Rope::kCos];
    const TensorSpec& sin = c.inputs[Rope::kSin];
    return x.sizes.back() % 2 == 0 && cos.sizes.back() == x.sizes.back() &&
           at::is_expandable_to(cos.sizes, x.sizes) && sin.dtype == cos.dtype &&
           sin.sizes == cos.sizes;
  }

  std::string class_of(const Case& c) const override {
    const Rope problem(c);
    const bool is_huge = c.inputs[Rope::kX].span() > std::numeric_limits<std::int32_t>::max();
    return c10::str(dtype_name(problem.result.dtype), " by ",
                    dtype_name(c.inputs[Rope::kCos].dtype), " width", problem.width,
                    c.inputs[Rope::kX].is_contiguous() ? "" : " view", is_huge ? " huge" : "");
  }

  Work work(const Case& c) const override {
    const TensorSpec& x = c.inputs[Rope::kX];
    const TensorSpec& cos = c.inputs[Rope::kCos];
    return {3 * static_cast<double>(x.numel()),
            2 * static_cast<double>((x.numel() * x.element_size()) +
                                    (cos.numel() * cos.element_size()))};
  }

  Features features(const Case& c) const override {
    const Rope problem(c);
    return rows::features(problem.rows, problem.half);
  }

  Outputs stock(const Call& call) const override {
    const auto [own, opposite] = terms(call);
    return {(own + opposite).to(call.inputs[Rope::kX]->scalar_type()).contiguous()};
  }

  std::vector<Probe> probes(const Case& /*c*/) const override {
    return {{"normal data"}, {"small integers", true}, {"NaN and infinity"}};
  }

  void generate(const Case& /*c*/, int probe, Operands& operands,
                at::Generator& random) const override {
    for (const at::Tensor& input : operands.inputs) {
      if (probe == kIntegers) {
        input.random_(-8, 9, random);
      } else {
        input.normal_(0, 1, random);
      }
    }
    if (probe == kNonFinite) {
      const at::Tensor& x = operands.inputs[Rope::kX];
      x[0][0][0][0].fill_(std::numeric_limits<double>::infinity());
      x[-1][-1][-1][-1].fill_(std::numeric_limits<double>::quiet_NaN());
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    std::vector<Axis> axes;
    for (int dim = 0; dim + 1 < Rope::kDims; ++dim) {
      axes.push_back({c.inputs[Rope::kX].sizes[dim], {dim, dim, dim}, {dim}});
    }
    return axes;
  }

  std::vector<Truth> reference(const Case& /*c*/, const Operands& operands) const override {
    Operands wide = operands;
    const auto [own, opposite] = terms(wide.call());
    return {{own + opposite, own.hypot(opposite)}};
  }

 private:
  /// What each element gives to itself, and what it gets from the other half.
  std::pair<at::Tensor, at::Tensor> terms(const Call& call) const {
    const at::Tensor& x = *call.inputs[Rope::kX];
    const at::Tensor& sin = *call.inputs[Rope::kSin];
    const std::vector<at::Tensor> halves = (backward_ ? x * sin : x).chunk(2, -1);
    return {x * *call.inputs[Rope::kCos], backward_ ? at::cat({halves[1], -halves[0]}, -1)
                                                    : at::cat({-halves[1], halves[0]}, -1) * sin};
  }

  bool backward_;
};

}  // namespace

Rope::Rope(const Case& c)
    : backward(c.op == &rope_backward_op()),
      result(TensorSpec::contiguous(c.inputs[kX].dtype, c.inputs[kX].sizes)),
      half(result.sizes.back() / 2),
      rows(result.numel() / result.sizes.back()),
      width(common_pack_width(result.dtype, half, c.inputs)) {}

const Op& rope_op() {
  static const auto* const op = new RopeOp("rope", false);
  return *op;
}

const Op& rope_backward_op() {
  static const auto* const op = new RopeOp("rope_backward", true);
  return *op;
}

std::vector<const Op*> rope_ops() { return {&rope_op(), &rope_backward_op()}; }

const bool kHasRope = [] {
  for (const Op* op : rope_ops()) {
    Registry::built_in().add(*op);
  }
  return true;
}();

}  // namespace simmer
