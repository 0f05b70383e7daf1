#include "references/ops/foreach.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_addcdiv.h>
#include <ATen/ops/_foreach_addcmul.h>
#include <ATen/ops/_foreach_div.h>
#include <ATen/ops/_foreach_lerp.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_sqrt.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "references/support/exact_probes.h"
#include "references/support/mapping.h"

namespace simmer {
namespace {

using at::Tensor;
using enum Foreach;

struct Signature {
  const char* name;
  int lists;
};

/// In the order of Foreach.
constexpr auto kSignatures = std::to_array<Signature>({{"foreach_add", 1},
                                                       {"foreach_add_list", 2},
                                                       {"foreach_mul", 1},
                                                       {"foreach_mul_by_tensor", 1},
                                                       {"foreach_div", 1},
                                                       {"foreach_lerp", 2},
                                                       {"foreach_addcmul", 3},
                                                       {"foreach_addcdiv", 3},
                                                       {"foreach_sqrt", 1}});

class ForeachOp final : public Op {
 public:
  ForeachOp(Foreach which, const Signature& signature)
      : Op(signature.name, {}), which_(which), lists_(signature.lists) {}

  Foreach which() const { return which_; }
  int lists() const { return lists_; }
  int places(std::size_t inputs) const { return (static_cast<int>(inputs) - factors()) / lists_; }

  std::string family() const override { return "foreach"; }

  bool accepts(const Case& c) const override {
    const int count = places(c.inputs.size());
    if (count < 1 || count > ForeachBatch::kMostPlaces ||
        std::ssize(c.inputs) != (count * lists_) + factors() ||
        std::ssize(c.destinations) != (which_ == kSqrt ? 0 : count)) {
      return false;
    }
    const TensorSpec& first = c.inputs.front();
    for (int place = 0; place < std::ssize(c.destinations); ++place) {
      if (c.destinations[place].alias != place) {
        return false;
      }
    }
    return computes_in_fp32(first.dtype) && first.dim() > 0 && first.is_contiguous() &&
           first.alignment == kFullAlignment && first.numel() % ForeachBatch::kPack == 0 &&
           std::ranges::count(c.inputs, first) == std::int64_t{count} * lists_ &&
           (factors() == 0 || (c.inputs.back().dim() == 0 && c.inputs.back().dtype == first.dtype));
  }

  std::string class_of(const Case& c) const override {
    return name() + " " + std::string(dtype_name(c.inputs.front().dtype));
  }

  Work work(const Case& c) const override {
    const ForeachBatch batch(c);
    const auto elements = static_cast<double>(batch.places * batch.tensor.numel());
    return {elements, elements * static_cast<double>((lists_ + 1) * batch.tensor.element_size())};
  }

  Features features(const Case& c) const override {
    const ForeachBatch batch(c);
    return {(std::log2(static_cast<float>(batch.places * batch.tensor.numel())) - 25) / 2,
            static_cast<float>(lists_ - 1), static_cast<float>(batch.tensor.element_size() == 2)};
  }

  /// Through the overloads that are hooked, since others round differently.
  Outputs stock(const Call& call) const override {
    const int count = places(call.inputs.size());
    std::array<std::vector<Tensor>, ForeachBatch::kMostLists> lists;
    for (int i = 0; i < count * lists_; ++i) {
      lists.at(i / count).push_back(*call.inputs[i]);
    }
    const auto& [x, y, z] = lists;
    const std::vector<at::Scalar> scalars(call.scalars.begin(), call.scalars.end());
    // clang-format off
    switch (which_) {
      case kAdd: at::_foreach_add_(x, scalars.at(0)); return {};
      case kAddList: at::_foreach_add_(x, y, scalars.at(0)); return {};
      case kMul: at::_foreach_mul_(x, scalars.at(0)); return {};
      case kMulByTensor: at::_foreach_mul_(x, *call.inputs.back()); return {};
      case kDiv: at::_foreach_div_(x, scalars); return {};
      case kLerp: at::_foreach_lerp_(x, y, scalars.at(0)); return {};
      case kAddcmul: at::_foreach_addcmul_(x, y, z, scalars.at(0)); return {};
      case kAddcdiv: at::_foreach_addcdiv_(x, y, z, scalars); return {};
      default: break;
    }
    // clang-format on
    const std::vector<Tensor> roots = at::_foreach_sqrt(x);
    return {roots.begin(), roots.end()};
  }

  std::vector<Probe> probes(const Case& /*c*/) const override {
    std::vector<Probe> probes = exact_probes();
    if (which_ == kAddcmul) {
      probes.push_back({"normal data, unscaled"});  // stock then rounds once less
    }
    return probes;
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    // On both sides of a half, where lerp changes its formula.
    constexpr std::array kScalars{0.1, -1.7, 0.7, 1.0};
    fill_for_exact_probe(probe % static_cast<int>(exact_probes().size()), operands, random);
    operands.scalars.clear();
    for (int place = 0; place < places(c.inputs.size()); ++place) {
      const bool varies = which_ == kDiv || which_ == kAddcdiv;
      operands.scalars.push_back(kScalars.at(probe) * (varies ? 1 + place : 1));
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    Axis axis{c.inputs.front().sizes.front(), std::vector(c.inputs.size(), 0),
              std::vector(places(c.inputs.size()), 0)};
    axis.input_dims.back() = factors() == 0 ? 0 : Axis::kAbsent;
    return {axis};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const int count = places(c.inputs.size());
    std::vector<Truth> truths;
    truths.reserve(count);
    for (int place = 0; place < count; ++place) {
      const auto of_list = [&](int list) -> const Tensor& {
        return operands.inputs[(std::min(list, lists_ - 1) * count) + place];
      };
      truths.push_back({definition(of_list(0), factors() == 0 ? of_list(1) : operands.inputs.back(),
                                   of_list(2), operands.scalars[place])});
    }
    return truths;
  }

 private:
  int factors() const { return which_ == kMulByTensor ? 1 : 0; }

  Tensor definition(const Tensor& x, const Tensor& y, const Tensor& z, double scalar) const {
    // clang-format off
    switch (which_) {
      case kAdd: return x + scalar;
      case kAddList: return x + scalar * y;
      case kMul: return x * scalar;
      case kMulByTensor: return x * y;
      case kDiv: return x / scalar;
      case kLerp: return x + scalar * (y - x);
      case kAddcmul: return x + scalar * y * z;
      case kAddcdiv: return x + scalar * y / z;
      default: return x.sqrt();
    }
    // clang-format on
  }

  Foreach which_;
  int lists_;
};

const std::vector<const Op*>& all_ops() {
  static const auto* const ops = [] {
    auto* const made = new std::vector<const Op*>;
    for (const Signature& signature : kSignatures) {
      made->push_back(new ForeachOp(static_cast<Foreach>(made->size()), signature));
    }
    return made;
  }();
  return *ops;
}

const ForeachOp& op_of(const Case& c) { return static_cast<const ForeachOp&>(*c.op); }

}  // namespace

const Op& foreach_op(Foreach which) { return *all_ops()[static_cast<std::size_t>(which)]; }

std::vector<const Op*> foreach_ops() { return all_ops(); }

ForeachBatch::ForeachBatch(const Case& c)
    : which(op_of(c).which()),
      lists(op_of(c).lists()),
      places(op_of(c).places(c.inputs.size())),
      tensor(c.inputs.front()) {}

}  // namespace simmer
