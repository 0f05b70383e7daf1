#include "references/ops/elementwise.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ScalarOps.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/add.h>
#include <ATen/ops/div.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>
#include <ATen/ops/sub.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/threshold_backward.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>
#include <optional>

#include "references/support/mapping.h"
#include "references/support/meta_query.h"

namespace simmer {
namespace {

using at::Tensor;
using enum Elementwise;

struct Signature {
  const char* name;
  int tensors;
  const char* attribute = nullptr;
};

/// In the order of Elementwise.
constexpr auto kSignatures = std::to_array<Signature>({{"copy", 1},
                                                       {"add", 2, "scaled"},
                                                       {"sub", 2, "scaled"},
                                                       {"mul", 2},
                                                       {"div", 2},
                                                       {"where", 3},
                                                       {"masked_fill", 2},
                                                       {"neg", 1},
                                                       {"relu", 1},
                                                       {"gelu", 1, "tanh"},
                                                       {"silu", 1},
                                                       {"tanh", 1},
                                                       {"sigmoid", 1},
                                                       {"threshold_backward", 2},
                                                       {"gelu_backward", 2, "tanh"},
                                                       {"silu_backward", 2},
                                                       {"tanh_backward", 2},
                                                       {"sigmoid_backward", 2}});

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
  config.promote_inputs_to_common_dtype(true).add_owned_output(Tensor());
  for (const TensorSpec& input : inputs) {
    config.add_owned_const_input(stand_in(input));
  }
  MetaQuery<at::TensorIteratorBase> query;
  query.build(config);
  return query.result();
}

/// The normal distribution function that gelu multiplies by, and its derivative.
std::pair<Tensor, Tensor> gelu_gate(const Tensor& x, bool by_tanh) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (!by_tanh) {
    return {(1 + (x / std::numbers::sqrt2).erf()) / 2, (x.square() / -2).exp() * (kScale / 2)};
  }
  constexpr double kCubic = 0.044715;
  const Tensor t = (kScale * (x + kCubic * x.pow(3))).tanh();
  return {(1 + t) / 2, (1 - t.square()) * (1 + 3 * kCubic * x.square()) * (kScale / 2)};
}

class ElementwiseOp final : public MappingOp {
 public:
  ElementwiseOp(Elementwise which, const Signature& signature)
      : MappingOp(signature.name, signature.attribute != nullptr
                                      ? std::vector<std::string>{signature.attribute}
                                      : std::vector<std::string>{}),
        which_(which),
        tensors_(signature.tensors) {}

  bool accepts(const Case& c) const override {
    const auto sizes = broadcast_sizes(c.inputs);
    if (!sizes || (std::ssize(c.inputs) != tensors_ && !has_number(c.inputs.size())) ||
        c.destinations.size() > 1) {
      return false;
    }
    if (which_ == kCopy) {
      return !c.destinations.empty() && accepts_copy(c.inputs[0], c.destinations[0]);
    }
    const auto is_writable = [&](const Destination& out) {
      return (is_arithmetic() || (which_ == kMaskedFill && out.alias == 0)) &&
             computes_in_fp32(out.spec.dtype) && out.spec.sizes == *sizes;
    };
    return std::ranges::all_of(c.destinations, is_writable) && accepts_dtypes(c.inputs);
  }

  Mapping mapping(const Case& c) const override {
    Mapping map{.formula = name(), .result = new_result(c)};
    map.common = map.result.dtype;
    if (!c.destinations.empty()) {
      map.result = c.destinations[0].spec;
    }
    if (which_ == kDiv && has_number(c.inputs.size())) {
      map.formula = "mul";  // as stock does on the GPU, though it may round differently
      map.inverts_scalar = true;
    } else if (by_tanh(c.attributes)) {
      map.formula += "_by_tanh";
    }
    const int dim = map.result.dim();
    Loop::Operands operands{{Loop::Operand::kResult, map.result, dim}};
    for (int i = 0; i < std::ssize(c.inputs); ++i) {
      operands.emplace_back(i, c.inputs[i], dim);
    }
    map.loops.emplace_back(map.result.sizes, operands);
    return map;
  }

  Outputs stock(const Call& call) const override {
    if (call.destinations.empty()) {
      return {stock_result(call)};
    }
    write_stock_result(call, *call.destinations[0]);
    return {};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const Tensor value = definition(operands);
    // A copy also broadcasts to its destination. The other dimensions may have been cut.
    c10::DimVector sizes = mapping(c).result.sizes;
    for (std::int64_t i = 1; i <= value.dim(); ++i) {
      if (value.size(-i) > 1) {
        sizes[sizes.size() - i] = value.size(-i);
      }
    }
    return {{value.expand(sizes)}};
  }

 private:
  bool is_arithmetic() const { return which_ >= kAdd && which_ <= kDiv; }
  bool has_number(std::size_t inputs) const { return is_arithmetic() && inputs == 1; }

  bool by_tanh(std::span<const std::int64_t> attributes) const {
    return (which_ == kGelu || which_ == kGeluBackward) && attributes[0] != 0;
  }

  static bool accepts_copy(const TensorSpec& source, const Destination& out) {
    return out.alias == Destination::kSeparate && out.spec.defined() &&
           at::is_expandable_to(source.sizes, out.spec.sizes) &&
           (source.dtype == out.spec.dtype || computes_in_fp32(out.spec.dtype));
  }

  bool accepts_dtypes(const std::vector<TensorSpec>& inputs) const {
    const at::ScalarType common = iterated(inputs).dtype;
    const auto is_common = [&](const TensorSpec& input) { return input.dtype == common; };
    const auto is_bool = [](const TensorSpec& input) { return input.dtype == at::kBool; };
    if (!computes_in_fp32(common)) {
      return false;
    }
    switch (which_) {
      case kSub:
        return std::ranges::none_of(inputs, is_bool);
      case kWhere:
        // Stock casts first, and the strides of such a copy would decide those of the result.
        return is_bool(inputs[0]) &&
               std::all_of(inputs.begin() + 1, inputs.end(), [&](const TensorSpec& input) {
                 return is_common(input) || input.is_contiguous();
               });
      case kMaskedFill:
        return is_bool(inputs[1]);
      default:
        return is_arithmetic() || std::ranges::all_of(inputs, is_common);
    }
  }

  TensorSpec new_result(const Case& c) const {
    if (which_ == kCopy) {
      return c.destinations[0].spec;
    }
    if (has_number(c.inputs.size())) {
      return iterated({c.inputs[0], TensorSpec::contiguous(c.inputs[0].dtype, {})});
    }
    const TensorSpec result = iterated(c.inputs);
    return which_ == kMaskedFill ? TensorSpec::contiguous(result.dtype, result.sizes) : result;
  }

  std::vector<double> probe_scalars(const Case& c, int probe) const override {
    // No dtype holds these exactly, and their reciprocals depend on when they are rounded to fp32.
    constexpr std::array kNumbers{0.044715, -1.7, 0.001};
    constexpr std::array kFillings{-0.1, -std::numeric_limits<double>::infinity(), 65504.0};
    std::vector<double> scalars;
    if (has_number(c.inputs.size())) {
      scalars.push_back(kNumbers.at(probe));
    }
    if (which_ == kAdd || which_ == kSub) {
      scalars.push_back(c.attributes[0] != 0 ? -0.3 : 1);
    } else if (which_ == kMaskedFill) {
      scalars.push_back(kFillings.at(probe));
    }
    return scalars;
  }

  Tensor second_of(const Call& call) const {
    return has_number(call.inputs.size()) ? at::native::wrapped_scalar_tensor(call.scalars[0])
                                          : *call.inputs[std::min(1, tensors_ - 1)];
  }

  void write_stock_result(const Call& call, Tensor out) const {
    const Tensor& a = *call.inputs[0];
    const Tensor b = second_of(call);
    switch (which_) {
      case kAdd:
        at::add_out(out, a, b, call.scalars.back());
        break;
      case kSub:
        at::sub_out(out, a, b, call.scalars.back());
        break;
      case kMul:
        at::mul_out(out, a, b);
        break;
      case kDiv:
        at::div_out(out, a, b);
        break;
      case kMaskedFill:
        out.masked_fill_(b, call.scalars[0]);
        break;
      default:
        out.copy_(a);
    }
  }

  Tensor stock_result(const Call& call) const {
    const Tensor& a = *call.inputs[0];
    const Tensor b = second_of(call);
    const char* const approximation = by_tanh(call.attributes) ? "tanh" : "none";
    // clang-format off
    switch (which_) {
      case kAdd: return at::add(a, b, call.scalars.back());
      case kSub: return at::sub(a, b, call.scalars.back());
      case kMul: return at::mul(a, b);
      case kDiv: return at::div(a, b);
      case kWhere: return at::where(a, b, *call.inputs[2]);
      case kMaskedFill: return a.masked_fill(b, call.scalars[0]);
      case kNeg: return a.neg();
      case kRelu: return a.relu();
      case kGelu: return at::gelu(a, approximation);
      case kSilu: return at::silu(a);
      case kTanh: return a.tanh();
      case kSigmoid: return a.sigmoid();
      case kThresholdBackward: return at::threshold_backward(b, a, 0);
      case kGeluBackward: return at::gelu_backward(a, b, approximation);
      case kSiluBackward: return at::silu_backward(a, b);
      case kTanhBackward: return at::tanh_backward(a, b);
      case kSigmoidBackward: return at::sigmoid_backward(a, b);
      default: return a.clone();
    }
    // clang-format on
  }

  Tensor definition(Operands operands) const {
    const Tensor& a = operands.inputs[0];
    const Tensor b = second_of(operands.call());
    const auto logistic = [](const Tensor& x) { return 1 / (1 + (-x).exp()); };
    const auto gate = [&](const Tensor& x) { return gelu_gate(x, by_tanh(operands.attributes)); };
    // clang-format off
    switch (which_) {
      case kAdd: return a + b.to(at::kDouble) * operands.scalars.back();
      case kSub: return a - b.to(at::kDouble) * operands.scalars.back();
      case kMul: return a * b;
      case kDiv: return a / b;
      case kWhere: return at::where(a, b, operands.inputs[2]);
      case kMaskedFill: return at::where(b, operands.scalars[0], a);
      case kNeg: return -a;
      case kRelu: return at::where(a < 0, 0, a);
      case kGelu: return a * gate(a).first;
      case kSilu: return a * logistic(a);
      case kTanh: return a.tanh();
      case kSigmoid: return logistic(a);
      case kThresholdBackward: return at::where(a <= 0, 0, b);
      case kGeluBackward: return a * (gate(b).first + b * gate(b).second);
      case kSiluBackward: return a * logistic(b) * (1 + b * logistic(-b));
      case kTanhBackward: return a * (1 - b * b);
      case kSigmoidBackward: return a * b * (1 - b);
      default: return a;
    }
    // clang-format on
  }

  Elementwise which_;
  int tensors_;
};

const std::vector<const Op*>& all_ops() {
  static const auto* const ops = [] {
    auto* const made = new std::vector<const Op*>;
    for (const Signature& signature : kSignatures) {
      made->push_back(new ElementwiseOp(static_cast<Elementwise>(made->size()), signature));
    }
    return made;
  }();
  return *ops;
}

}  // namespace

[[gnu::hot]] const Op& elementwise_op(Elementwise which) {
  return *all_ops()[static_cast<std::size_t>(which)];
}

std::vector<const Op*> elementwise_ops() { return all_ops(); }

}  // namespace simmer
