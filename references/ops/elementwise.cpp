// Copies and elementwise ops. references/chain/function.cpp has their formulas, and declares those
// that take nothing but tensors. The others have a row at the end of this file.

#include "references/ops/elementwise.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ScalarOps.h>
#include <ATen/TensorIterator.h>

#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "references/core/aten.h"
#include "references/support/mapping.h"
#include "references/support/meta_query.h"
#include "references/support/rows.h"

namespace simmer {
namespace {

/// Empty if the inputs do not broadcast.
std::optional<c10::DimVector> broadcast_sizes(const std::vector<TensorSpec>& inputs) {
  c10::DimVector sizes;
  for (const TensorSpec& input : inputs) {
    if (!input.defined() || !at::are_expandable(sizes, input.sizes)) {
      return std::nullopt;
    }
    sizes = at::infer_size_dimvector(sizes, input.sizes);
  }
  return sizes;
}

/// The result that TensorIterator makes for these inputs, which has their promoted dtype.
TensorSpec iterated(const std::vector<TensorSpec>& inputs) {
  at::TensorIteratorConfig config;
  config.promote_inputs_to_common_dtype(true).add_owned_output(at::Tensor());
  for (const TensorSpec& input : inputs) {
    config.add_owned_const_input(stand_in(input));
  }
  MetaQuery<at::TensorIteratorBase> query;
  query.build(config);
  return query.result();
}

/// An op of floating tensors of one dtype. The inputs are in the order in which stock lets them
/// decide the result's strides.
class Elementwise : public MappingOp {
 public:
  using MappingOp::MappingOp;

  /// On dense tensors of one layout and dtype, stock already runs at the memory's limit.
  bool admit(BoundCall& bound) const override {
    const at::Tensor& first = bound.input(0);
    const auto is_like_first = [&](const at::Tensor* other) {
      return other->dtype() == first.dtype() && other->sizes() == first.sizes() &&
             (first.is_contiguous() ? other->is_contiguous() : other->strides() == first.strides());
    };
    const Call call = bound.call();
    return is_extended() || !first.is_non_overlapping_and_dense() ||
           !std::ranges::all_of(call.inputs, is_like_first) ||
           !std::ranges::all_of(call.destinations, is_like_first);
  }

  bool accepts(const Case& c) const override {
    return is_functional(c) && computes_in_float(c) &&
           std::ranges::count(c.inputs, iterated(c.inputs).dtype, &TensorSpec::dtype) ==
               std::ssize(c.inputs);
  }

  Mapping mapping(const Case& c) const override {
    Mapping map{.formula = name(), .result = new_result(c)};
    map.common = map.result.dtype;
    if (!c.destinations.empty()) {
      map.result = c.destinations[0].spec;
    }
    const int dim = map.result.dim();
    Loop::Operands operands{{Loop::Operand::kResult, map.result, dim}};
    for (int i = 0; i < std::ssize(c.inputs); ++i) {
      operands.emplace_back(i, c.inputs[i], dim);
    }
    map.loops.emplace_back(map.result.sizes, operands);
    return map;
  }

  /// These ops are exact, so stock itself defines them.
  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    Operands wide = operands;
    wide.destinations.clear();
    const at::Tensor value = computed(wide.call());
    // A copy also broadcasts to its destination. The other dimensions may have been cut.
    c10::DimVector sizes = mapping(c).result.sizes;
    for (std::int64_t i = 1; i <= value.dim(); ++i) {
      if (value.size(-i) > 1) {
        sizes[sizes.size() - i] = value.size(-i);
      }
    }
    return {{value.expand(sizes)}};
  }

 protected:
  /// Whether the inputs broadcast, and promote to a dtype for which stock computes in fp32.
  static bool computes_in_float(const Case& c) {
    return broadcast_sizes(c.inputs) && is_training_dtype(iterated(c.inputs).dtype);
  }

  static bool can_hold_result(const Case& c, const Destination& out) {
    return is_training_dtype(out.spec.dtype) && out.spec.sizes == broadcast_sizes(c.inputs);
  }

 private:
  virtual TensorSpec new_result(const Case& c) const { return iterated(c.inputs); }
  virtual at::Tensor computed(const Call& call) const { return stock(call).front(); }
};

class Copy final : public Elementwise {
 public:
  /// Within one device, which is all that is served, non_blocking means nothing.
  struct NonBlocking : role::Only<false> {
    static bool take(bool /*value*/, BoundCall& call) {
      return call.input(0).device() == call.destinations[0]->device();
    }
  };

  using Elementwise::Elementwise;

  bool accepts(const Case& c) const override {
    if (c.inputs.size() != 1 || !c.inputs[0].defined() || c.destinations.size() != 1) {
      return false;
    }
    const auto& [out, alias] = c.destinations[0];
    return alias == Destination::kSeparate && out.defined() &&
           at::is_expandable_to(c.inputs[0].sizes, out.sizes) &&
           (c.inputs[0].dtype == out.dtype || is_training_dtype(out.dtype));
  }

 private:
  TensorSpec new_result(const Case& c) const override { return c.destinations[0].spec; }
  at::Tensor computed(const Call& call) const override { return *call.inputs[0]; }
};

/// add, sub, mul and div, whose operands may differ in dtype. A number in place of the second
/// tensor is the first scalar. The last one is alpha, and the attribute says that it is not 1.
class Arithmetic final : public Elementwise {
 public:
  struct Other : role::Role {
    static bool take(const at::Tensor& other, BoundCall& call) {
      if (!other.unsafeGetTensorImpl()->is_wrapped_number()) {
        return role::Input<1>::take(other, call);
      }
      constexpr double kLargest = std::numeric_limits<double>::max();
      const auto wrapped = role::unwrapped(other);
      const auto number = wrapped ? role::real_of(*wrapped, kLargest) : std::nullopt;
      call.set_scalar(0, number.value_or(0));
      return number.has_value();
    }
    static at::Tensor give(const Call& call) {
      return call.inputs.size() == 1 ? at::native::wrapped_scalar_tensor(call.scalars[0])
                                     : *call.inputs[1];
    }
  };

  struct Alpha : role::Role {
    static bool take(const at::Scalar& alpha, BoundCall& call) {
      const double value = role::real_of(alpha, std::numeric_limits<float>::max()).value_or(0);
      call.set_scalar(call.scalar_count, value);
      call.attributes[0] = value != 1 ? 1 : 0;
      return value != 0;  // the sign that sub gives a zero depends on whether it was an integer
    }
    static double give(const Call& call) {
      return call.attributes[0] != 0 ? call.scalars[call.inputs.size() == 1 ? 1 : 0] : 1;
    }
  };

  using Elementwise::Elementwise;

  template <typename Fresh, typename Into, typename InPlace, typename... Scale>
  static Overloads forms() {
    return {hook<Fresh, role::Input<0>, Other, Scale...>(),
            hook<Into, role::Input<0>, Other, Scale..., role::Output>(),
            hook<InPlace, role::InPlace<0>, Other, Scale...>()};
  }

  bool accepts(const Case& c) const override {
    return (c.inputs.size() == 1 || c.inputs.size() == 2) && computes_in_float(c) &&
           (c.destinations.empty() ||
            (c.destinations.size() == 1 && can_hold_result(c, c.destinations[0]))) &&
           (name() != "sub" || std::ranges::count(c.inputs, at::kBool, &TensorSpec::dtype) == 0);
  }

  Mapping mapping(const Case& c) const override {
    Mapping map = Elementwise::mapping(c);
    if (name() == "div" && c.inputs.size() == 1) {
      map.formula = "mul";  // as stock does on the GPU, though it may round differently
      map.inverts_scalar = true;
    }
    return map;
  }

 private:
  TensorSpec new_result(const Case& c) const override {
    const TensorSpec number = TensorSpec::contiguous(c.inputs[0].dtype, {});
    return iterated({c.inputs[0], c.inputs.size() == 1 ? number : c.inputs[1]});
  }

  std::vector<double> probe_scalars(const Case& c, int probe) const override {
    // No dtype holds these exactly, and their reciprocals depend on when they are rounded to fp32.
    constexpr std::array kNumbers{0.044715, -1.7, 0.001};
    std::vector<double> scalars;
    if (c.inputs.size() == 1) {
      scalars.push_back(kNumbers.at(probe));
    }
    if (!c.attributes.empty()) {
      scalars.push_back(c.attributes[0] != 0 ? -0.3 : 1);
    }
    return scalars;
  }
};

class Where final : public Elementwise {
 public:
  using Elementwise::Elementwise;

  bool accepts(const Case& c) const override {
    // Stock casts first, and the strides of such a copy would decide those of the result.
    const auto keeps_its_strides = [&](const TensorSpec& input) {
      return input.dtype == iterated(c.inputs).dtype || input.is_contiguous();
    };
    return is_functional(c) && computes_in_float(c) && c.inputs[0].dtype == at::kBool &&
           keeps_its_strides(c.inputs[1]) && keeps_its_strides(c.inputs[2]);
  }
};

class MaskedFill final : public Elementwise {
 public:
  struct Filling : role::Real<0> {
    static bool take(const at::Scalar& value, BoundCall& call) {
      const auto filling = role::real_of(value, -rows::lowest_of(call.input(0).scalar_type()));
      return filling && Real::take(*filling, call);
    }
  };

  using Elementwise::Elementwise;

  bool accepts(const Case& c) const override {
    return c.inputs.size() == 2 && computes_in_float(c) && c.inputs[1].dtype == at::kBool &&
           (c.destinations.empty() || (c.destinations.size() == 1 && c.destinations[0].alias == 0 &&
                                       can_hold_result(c, c.destinations[0])));
  }

 private:
  TensorSpec new_result(const Case& c) const override {
    const TensorSpec result = iterated(c.inputs);
    return TensorSpec::contiguous(result.dtype, result.sizes);
  }

  std::vector<double> probe_scalars(const Case& /*c*/, int probe) const override {
    return {std::array{-0.1, -kInfinity, 65504.0}.at(probe)};
  }
};

/// GELU or its gradient. The attribute selects the tanh approximation.
class Gelu final : public Elementwise {
 public:
  struct Approximation : role::Role {
    static bool take(std::string_view name, BoundCall& call) {
      call.attributes[0] = name == "tanh" ? 1 : 0;
      return name == "tanh" || name == "none";
    }
    static std::string_view give(const Call& call) {
      return call.attributes[0] != 0 ? "tanh" : "none";
    }
  };

  using Elementwise::Elementwise;

  /// On 16-bit data, stock is bound by its arithmetic whatever the layout.
  bool admit(BoundCall& call) const override {
    return call.input(0).element_size() == 2 || Elementwise::admit(call);
  }

  Mapping mapping(const Case& c) const override {
    Mapping map = Elementwise::mapping(c);
    map.formula += c.attributes[0] != 0 ? "_by_tanh" : "";
    return map;
  }
};

/// Only the threshold that ReLU's gradient has.
struct ZeroThreshold : role::Only<0> {
  static bool take(const at::Scalar& threshold, BoundCall& /*call*/) {
    return role::real_of(threshold, 0) == 0.0;
  }
};

template <typename Kind = Elementwise>
const Op* row(const char* name, int inputs, Declaration op) {
  op.name = name;
  op.inputs = inputs;
  if (op.typical.empty()) {
    op.typical = inputs == 1 ? "[m,n]:[1,m]" : "[m,n] [m,n]:[1,m]";
  }
  return &declare<Kind>(std::move(op));
}

using role::Input;

// clang-format off
const std::array kElementwiseOps{
    row("threshold_backward", 2,
        {.overloads = {hook<aten::threshold_backward, Input<1>, Input<0>, ZeroThreshold>()},
         .entry = "aten::relu", .example = "[m,n]", .opinfo = {"nn.functional.relu"}}),
    row<Gelu>("gelu", 1,
        {.attributes = {"tanh"}, .overloads = {hook<aten::gelu, Input<0>, Gelu::Approximation>()},
         .opinfo = {"nn.functional.gelu"}}),
    row<Gelu>("gelu_backward", 2,
        {.attributes = {"tanh"}, .overloads = {hook<aten::gelu_backward, Input<0>, Input<1>, Gelu::Approximation>()},
         .opinfo = {"nn.functional.gelu"}}),
    row<Arithmetic>("add", 0,
        {.attributes = {"scaled"}, .overloads = Arithmetic::forms<aten::add_Tensor, aten::add_out, aten::add__Tensor, Arithmetic::Alpha>(),
         .opinfo = {"add"}}),
    row<Arithmetic>("sub", 0,
        {.attributes = {"scaled"}, .overloads = Arithmetic::forms<aten::sub_Tensor, aten::sub_out, aten::sub__Tensor, Arithmetic::Alpha>(),
         .opinfo = {"sub"}}),
    row<Arithmetic>("mul", 0,
        {.overloads = Arithmetic::forms<aten::mul_Tensor, aten::mul_out, aten::mul__Tensor>(), .opinfo = {"mul"}}),
    row<Arithmetic>("div", 0,
        {.overloads = Arithmetic::forms<aten::div_Tensor, aten::div_out, aten::div__Tensor>(), .opinfo = {"div.no_rounding_mode"}}),
    row<Where>("where", 3,
        {.overloads = {hook<aten::where_self>()}, .typical = "bool[m,1] [m,n] [m,n]",
         .example = "bool[m,n] [m,n] [m,n]", .opinfo = {"where"}}),
    row<MaskedFill>("masked_fill", 2,
        {.overloads = {hook<aten::masked_fill_Scalar, Input<0>, Input<1>, MaskedFill::Filling>(),
                       hook<aten::masked_fill__Scalar, role::InPlace<0>, Input<1>, MaskedFill::Filling>()},
         .typical = "[m,n] bool[n]", .example = "[m,n] bool[m,n] 0.5", .opinfo = {"masked_fill"}}),
    row<Copy>("copy", 1,
        {.overloads = {hook<aten::copy_, role::Output, Input<0>, Copy::NonBlocking>()},
         .typical = "[m,n]:[1,m] -> [m,n]", .opinfo = {"clone", "contiguous", "to", "half", "bfloat16", "float"}})};
// clang-format on

}  // namespace

void declare_elementwise(const char* name, int inputs, Declaration op) {
  row(name, inputs, std::move(op));
}

}  // namespace simmer
