#include "references/ops/activation.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>
#include <c10/core/GradMode.h>

#include <array>
#include <limits>
#include <utility>

#include "references/support/packs.h"
#include "references/support/rows.h"

namespace simmer {
namespace {

using Kind = Activation::Kind;

enum ProbeKind : std::uint8_t { kNormal, kWide, kNonFinite };

at::Tensor silu_gradient(const at::Tensor& grad, const at::Tensor& x) {
  if (!c10::GradMode::is_enabled() || !(grad.requires_grad() || x.requires_grad())) {
    return at::silu_backward(grad, x);  // which has no derivative
  }
  const at::Tensor sigmoid = x.sigmoid();
  return grad * sigmoid * (1 + x * (1 - sigmoid));
}

class ActivationOp final : public Op {
 public:
  ActivationOp(const std::string& name, Kind kind, bool backward)
      : Op(backward ? name + "_backward" : name,
           kind == Kind::kSwiglu ? std::vector<std::string>() : std::vector<std::string>{"tanh"}),
        kind_(kind),
        backward_(backward) {}

  Kind kind() const { return kind_; }
  std::string family() const override { return "activation"; }

  bool accepts(const Case& c) const override {
    if (std::ssize(c.inputs) != (backward_ ? 3 : 2) || !c.destinations.empty()) {
      return false;
    }
    const TensorSpec& x = c.inputs[Activation::kX];
    const TensorSpec& other = c.inputs[Activation::kOther];
    if (!rows::is_training_dtype(x.dtype) || x.dim() != 2) {
      return false;
    }
    const auto is_like_x = [&](const TensorSpec& spec) {
      return spec.dtype == x.dtype && spec.sizes == x.sizes && has_dense_rows(spec) &&
             !spec.may_overlap_itself();
    };
    const bool is_bias =
        !other.defined() || (rows::is_training_dtype(other.dtype) && other.dim() == 1 &&
                             other.sizes[0] == x.sizes[1] && other.is_contiguous());
    return is_like_x(x) && (is_gated() ? is_like_x(other) : is_bias) &&
           (!backward_ || is_like_x(c.inputs[Activation::kGrad]));
  }

  std::string class_of(const Case& c) const override {
    const Activation problem(c);
    const bool is_huge = std::ranges::any_of(c.inputs, [](const TensorSpec& spec) {
      return spec.span() > std::numeric_limits<std::int32_t>::max();
    });
    return c10::str(dtype_name(problem.result.dtype), " with ",
                    dtype_name(c.inputs[Activation::kOther].dtype), " width", problem.width,
                    std::ranges::all_of(c.inputs, &TensorSpec::is_contiguous) ? "" : " view",
                    problem.tanh ? " tanh" : "", is_huge ? " huge" : "");
  }

  Work work(const Case& c) const override {
    const Activation problem(c);
    const auto elements = static_cast<double>(problem.result.numel());
    const std::int64_t passes = std::ssize(c.inputs) - (is_gated() ? 0 : 1) + problem.results();
    return {16 * elements, elements * static_cast<double>(passes * problem.result.element_size())};
  }

  Features features(const Case& c) const override {
    const Activation problem(c);
    return rows::features(problem.rows, problem.columns);
  }

  Outputs stock(const Call& call) const override {
    const at::Tensor& x = *call.inputs[Activation::kX];
    const at::Tensor& other = *call.inputs[Activation::kOther];
    const char* const approximate =
        kind_ != Kind::kSwiglu && call.attributes[Activation::kTanh] != 0 ? "tanh" : "none";
    const at::Tensor input = is_gated() || !other.defined() ? x : x + other.to(x.scalar_type());
    const auto value = [&] {
      return kind_ == Kind::kSwiglu ? at::silu(input) : at::gelu(input, approximate);
    };
    if (!backward_) {
      return {is_gated() ? value() * other : value()};
    }
    const at::Tensor& grad = *call.inputs[Activation::kGrad];
    if (!is_gated()) {
      return {at::gelu_backward(grad, input, approximate)};
    }
    return {kind_ == Kind::kSwiglu ? silu_gradient(grad * other, input)
                                   : at::gelu_backward(grad * other, input, approximate),
            grad * value()};
  }

  std::vector<Probe> probes(const Case& /*c*/) const override {
    return {{"normal data"}, {"data far into both tails"}, {"NaN and infinity"}};
  }

  void generate(const Case& /*c*/, int probe, Operands& operands,
                at::Generator& random) const override {
    for (const at::Tensor& input : operands.inputs) {
      if (input.defined()) {
        input.normal_(0, 1, random);
      }
    }
    const at::Tensor& x = operands.inputs[Activation::kX];
    x.mul_(probe == kWide ? 40 : 2);
    if (probe == kNonFinite) {
      // Its square is finite, but not its cube.
      x[0][-1].fill_(x.scalar_type() == at::kHalf ? -6e4 : -1e15);
      x[-1][-1].fill_(std::numeric_limits<double>::quiet_NaN());
    }
    // An overflowed factor, where the activation is not flat: zero times it would depend on how
    // soon the tail underflows.
    if (probe == kNonFinite && (backward_ || is_gated())) {
      x[0][0].fill_(4);
      operands.inputs.back()[0][0].fill_(std::numeric_limits<double>::infinity());
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    const Activation problem(c);
    std::vector<Axis> axes;
    for (const int dim : {0, 1}) {
      axes.push_back({problem.result.sizes[dim], std::vector(c.inputs.size(), dim),
                      std::vector(problem.results(), dim)});
    }
    if (!is_gated()) {
      axes[0].input_dims[Activation::kOther] = Axis::kAbsent;
      axes[1].input_dims[Activation::kOther] = 0;
    }
    return axes;
  }

  std::vector<Truth> reference(const Case& /*c*/, const Operands& operands) const override {
    Operands wide = operands;
    const Outputs values = stock(wide.call());
    // Each result is a product with 1 + erf or the like, which is a sum with terms of size one.
    const at::Tensor& x = wide.inputs[Activation::kX];
    const at::Tensor& other = wide.inputs[Activation::kOther];
    const at::Tensor input = is_gated() || !other.defined() ? x : x.hypot(other);
    if (!backward_) {
      return {{values[0], (is_gated() ? input * other : input).abs()}};
    }
    const at::Tensor& grad = wide.inputs[Activation::kGrad];
    if (!is_gated()) {
      return {{values[0], grad.abs()}};
    }
    return {{values[0], (grad * other).abs()}, {values[1], (grad * input).abs()}};
  }

 private:
  bool is_gated() const { return kind_ != Kind::kBiasGelu; }

  Kind kind_;
  bool backward_;
};

}  // namespace

Activation::Activation(const Case& c)
    : kind(static_cast<const ActivationOp*>(c.op)->kind()),
      backward(c.inputs.size() > kGrad),
      tanh(kind != Kind::kSwiglu && c.attributes[kTanh] != 0),
      result(TensorSpec::contiguous(c.inputs[kX].dtype, c.inputs[kX].sizes)),
      rows(result.sizes[0]),
      columns(result.sizes[1]),
      width(common_pack_width(result.dtype, columns, c.inputs)) {}

const Op& activation_op(Kind kind, bool backward) {
  const auto both = [](const char* name, Kind of) {
    return std::array<const Op*, 2>{new ActivationOp(name, of, false),
                                    new ActivationOp(name, of, true)};
  };
  static const std::array ops{both("swiglu", Kind::kSwiglu), both("geglu", Kind::kGeglu),
                              both("bias_gelu", Kind::kBiasGelu)};
  return *ops.at(static_cast<std::size_t>(kind))[backward ? 1 : 0];
}

std::vector<const Op*> activation_ops() {
  std::vector<const Op*> ops;
  for (const Kind kind : {Kind::kSwiglu, Kind::kGeglu, Kind::kBiasGelu}) {
    ops.push_back(&activation_op(kind, false));
    ops.push_back(&activation_op(kind, true));
  }
  return ops;
}

}  // namespace simmer
