// cat and roll, which only move elements.

#include <ATen/core/IListRef.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cat_meta.h>

#include <algorithm>
#include <array>

#include "references/core/aten.h"
#include "references/support/mapping.h"
#include "references/support/meta_query.h"

namespace simmer {
namespace {

class Cat final : public MappingOp {
 public:
  /// With more, stock's batches take fewer launches than ours.
  static constexpr std::size_t kMostInputs = BoundCall::kMostInputs;

  /// Stock passes over empty vectors, with which a key-value cache starts, but they have a say in
  /// the result's dtype and layout. Those that change neither are dropped; any other sends the call
  /// to stock. The case notes that there was one, because stock then takes a slower kernel.
  struct Parts : role::Role {
    static bool take(const at::ITensorListRef& list, BoundCall& call) {
      const at::Tensor* largest = &list.front();
      for (const at::Tensor& part : list) {
        largest = part.defined() && part.numel() > largest->numel() ? &part : largest;
      }
      for (const at::Tensor& part : list) {
        if (!part.defined() || list.size() > kMostInputs) {
          return false;
        }
        if (part.dim() != 1 || part.numel() != 0 || part.dtype() != largest->dtype() ||
            part.device() != largest->device() || part.key_set() != largest->key_set() ||
            largest->suggest_memory_format() != at::MemoryFormat::Contiguous) {
          call.set_input(call.input_count, part);
        } else {
          call.attributes[1] = 1;
        }
      }
      return true;
    }
    static std::vector<at::Tensor> give(const Call& call) {
      std::vector<at::Tensor> parts(call.inputs.size());
      std::ranges::transform(call.inputs, parts.begin(),
                             [](const at::Tensor* part) { return *part; });
      if (call.attributes[1] != 0) {
        parts.insert(parts.begin(), parts.front().new_empty({0}));
      }
      return parts;
    }
  };

  using MappingOp::MappingOp;

  /// Where each part is one run of memory, stock already copies at its limit.
  bool admit(BoundCall& call) const override {
    std::int64_t& dim = call.attributes[0];
    dim += dim < 0 ? call.input(0).dim() : 0;
    return is_extended() || dim != 0 ||
           !std::ranges::all_of(call.call().inputs, [&](const at::Tensor* part) {
             return part->is_contiguous() && part->dtype() == call.input(0).dtype();
           });
  }

  bool accepts(const Case& c) const override {
    if (c.inputs.empty() || c.inputs.size() > kMostInputs || !c.destinations.empty()) {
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
              (is_training_dtype(input.dtype) && is_training_dtype(first.dtype)));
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
  /// The attributes are two dimensions, each with its shift, all within their range and not
  /// negative. A shift of 0 leaves a dimension as it is.
  struct Shifts : role::Role {
    /// Leaves a 1 in place of each dimension that is still to come.
    static bool take(c10::SymIntArrayRef argument, BoundCall& call) {
      const auto shifts = role::integers_of(argument);
      for (std::size_t i = 0; shifts && i < std::min<std::size_t>(2, shifts->size()); ++i) {
        call.attributes[2 * i] = 1;
        call.attributes[(2 * i) + 1] = (*shifts)[i];
      }
      return shifts && shifts->size() <= 2;
    }
    static c10::DimVector give(const Call& call) { return parts_of(call, &Turn::shift); }
  };

  struct Dims : role::Role {
    static bool take(at::IntArrayRef dims, BoundCall& call) {
      const at::Tensor& x = call.input(0);
      if (std::ssize(dims) != call.attributes[0] + call.attributes[2]) {
        return false;
      }
      for (std::size_t i = 0; i < dims.size(); ++i) {
        if (dims[i] < -x.dim() || dims[i] >= x.dim()) {
          return false;
        }
        const std::int64_t extent = x.size(dims[i]);
        call.attributes[2 * i] = (dims[i] + x.dim()) % x.dim();
        call.attributes[(2 * i) + 1] = ((call.attributes[(2 * i) + 1] % extent) + extent) % extent;
      }
      return true;
    }
    static c10::DimVector give(const Call& call) { return parts_of(call, &Turn::dim); }
  };

  using MappingOp::MappingOp;

  bool accepts(const Case& c) const override {
    if (!is_functional(c)) {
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

  static c10::DimVector parts_of(const Call& call, std::int64_t Turn::* part) {
    c10::DimVector parts;
    for (const Turn& turn : turns_of(call.attributes)) {
      parts.push_back(turn.*part);
    }
    return parts;
  }
};

const Op& kCat = declare<Cat>({.name = "cat",
                               .attributes = {"dim", "empty_vector"},
                               .overloads = {hook<aten::cat, Cat::Parts, role::Integer<0>>()},
                               .typical = "[m,n] [m,k] dim=1",
                               .opinfo = {"cat", "stack"}});
const Op& kRoll =
    declare<Roll>({.name = "roll",
                   .inputs = 1,
                   .attributes = {"dim", "shift", "second_dim", "second_shift"},
                   .overloads = {hook<aten::roll, role::Input<0>, Roll::Shifts, Roll::Dims>()},
                   .typical = "[m,n] dim=1 shift=3",
                   .example = "[m,4,n] (1) (1)",
                   .opinfo = {"roll"}});

}  // namespace

}  // namespace simmer
