#include "references/ops/rearrangement.h"

#include <ATen/core/IListRef.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cat_meta.h>

#include <algorithm>
#include <array>

#include "references/support/mapping.h"
#include "references/support/meta_query.h"

namespace simmer {
namespace {

class Cat final : public MappingOp {
 public:
  Cat() : MappingOp("cat", {"dim"}) {}

  bool accepts(const Case& c) const override {
    if (c.inputs.empty() || c.inputs.size() > kMostCatInputs || !c.destinations.empty()) {
      return false;
    }
    const TensorSpec& first = c.inputs.front();
    const std::int64_t dim = c.attributes[0];
    const auto fits = [&](TensorSpec input) {
      if (input.dim() != first.dim()) {
        return false;
      }
      input.sizes[dim] = first.sizes[dim];
      return input.sizes == first.sizes &&
             (input.dtype == first.dtype ||
              (computes_in_fp32(input.dtype) && computes_in_fp32(first.dtype)));
    };
    return dim >= 0 && dim < first.dim() && std::ranges::all_of(c.inputs, fits);
  }

  Mapping mapping(const Case& c) const override {
    const std::int64_t dim = c.attributes[0];
    std::vector<at::Tensor> stand_ins(c.inputs.size());
    std::ranges::transform(c.inputs, stand_ins.begin(), stand_in);
    MetaQuery<at::meta::structured_cat> query;
    query.meta(at::TensorList(stand_ins), dim);

    Mapping map{.formula = "copy", .result = query.result()};
    map.common = map.result.dtype;
    const Loop::Operand result(Loop::Operand::kResult, map.result, map.result.dim());
    std::int64_t begin = 0;
    for (int i = 0; i < std::ssize(c.inputs); ++i) {
      const TensorSpec& input = c.inputs[i];
      map.loops.push_back({input.sizes, {result.from(dim, begin), {i, input, input.dim()}}});
      begin += input.sizes[dim];
    }
    return map;
  }

  Outputs stock(const Call& call) const override {
    c10::SmallVector<at::Tensor, kMostCatInputs> inputs;
    for (const at::Tensor* input : call.inputs) {
      inputs.push_back(*input);
    }
    return {at::cat(at::TensorList(inputs), call.attributes[0])};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const std::int64_t dim = c.attributes[0];
    c10::DimVector sizes(operands.inputs[0].sizes());
    sizes[dim] = mapping(c).result.sizes[dim];
    const at::Tensor result = operands.inputs[0].new_empty(sizes);
    std::int64_t begin = 0;
    for (const at::Tensor& input : operands.inputs) {
      result.narrow(dim, begin, input.size(dim)).copy_(input);
      begin += input.size(dim);
    }
    return {{result}};
  }

 private:
  bool moves_along(const Case& c, int dim) const override { return dim == c.attributes[0]; }
};

class Roll final : public MappingOp {
 public:
  Roll() : MappingOp("roll", {"dim", "shift", "second_dim", "second_shift"}) {}

  bool accepts(const Case& c) const override {
    if (c.inputs.size() != 1 || !c.destinations.empty()) {
      return false;
    }
    const TensorSpec& input = c.inputs[0];
    const auto turns = turns_of(c.attributes);
    const auto is_in_range = [&](const Turn& turn) {
      return turn.dim >= 0 && turn.dim < input.dim() && turn.shift > 0 &&
             turn.shift < input.sizes[turn.dim];
    };
    return !turns.empty() && std::ranges::all_of(turns, is_in_range) &&
           (turns.size() == 1 || turns[0].dim != turns[1].dim);
  }

  Mapping mapping(const Case& c) const override {
    const TensorSpec& input = c.inputs[0];
    Mapping map{.formula = "copy",
                .common = input.dtype,
                .result = TensorSpec::contiguous(input.dtype, input.sizes)};
    const auto turns = turns_of(c.attributes);
    // Each turn splits the tensor in two: the part that wraps around, and the rest.
    for (unsigned part = 0; part < 1U << turns.size(); ++part) {
      c10::DimVector sizes = input.sizes;
      Loop::Operand to(Loop::Operand::kResult, map.result, input.dim());
      Loop::Operand from(0, input, input.dim());
      for (std::size_t i = 0; i < turns.size(); ++i) {
        const auto [dim, shift] = turns[i];
        if ((part >> i & 1U) != 0) {
          from = from.from(dim, sizes[dim] - shift);
          sizes[dim] = shift;
        } else {
          to = to.from(dim, shift);
          sizes[dim] -= shift;
        }
      }
      map.loops.push_back({sizes, {to, from}});
    }
    return map;
  }

  Outputs stock(const Call& call) const override {
    c10::DimVector shifts;
    c10::DimVector dims;
    for (const auto [dim, shift] : turns_of(call.attributes)) {
      shifts.push_back(shift);
      dims.push_back(dim);
    }
    return {call.inputs[0]->roll(shifts, dims)};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    at::Tensor x = operands.inputs[0];
    for (const auto [dim, shift] : turns_of(c.attributes)) {
      x = at::cat({x.slice(dim, -shift), x.slice(dim, 0, -shift)}, dim);
    }
    return {{x}};
  }

 private:
  struct Turn {
    std::int64_t dim;
    std::int64_t shift;
  };

  bool moves_along(const Case& c, int dim) const override {
    return std::ranges::count(turns_of(c.attributes), dim, &Turn::dim) > 0;
  }

  static c10::SmallVector<Turn, 2> turns_of(std::span<const std::int64_t> attributes) {
    c10::SmallVector<Turn, 2> turns;
    for (std::size_t i = 0; i < attributes.size(); i += 2) {
      if (attributes[i + 1] != 0) {
        turns.push_back({attributes[i], attributes[i + 1]});
      }
    }
    return turns;
  }
};

}  // namespace

const Op& cat_op() {
  static const auto* const op = new Cat;
  return *op;
}

const Op& roll_op() {
  static const auto* const op = new Roll;
  return *op;
}

std::vector<const Op*> rearrangement_ops() { return {&cat_op(), &roll_op()}; }

}  // namespace simmer
