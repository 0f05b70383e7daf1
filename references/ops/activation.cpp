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

#include "references/core/fused_operator.h"
#include "references/support/argument_check.h"
#include "references/support/packs.h"
#include "references/support/rows.h"

namespace simmer {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Kind = Activation::Kind;

at::Tensor silu_gradient(const at::Tensor& grad, const at::Tensor& x) {
  if (!c10::GradMode::is_enabled() || !(grad.requires_grad() || x.requires_grad())) {
    return at::silu_backward(grad, x);  // which has no derivative
  }
  const at::Tensor sigmoid = x.sigmoid();
  return grad * sigmoid * (1 + x * (1 - sigmoid));
}

class ActivationOp final : public Op {
 public:
  enum Probes : std::uint8_t { kNormal, kWide, kNonFinite };

  ActivationOp(Declaration declaration, Kind kind)
      : Op(std::move(declaration)), kind_(kind), backward_(this->declaration().inputs == 3) {}

  Kind kind() const { return kind_; }
  bool accepts(const Case& c) const override {
    if (!is_functional(c)) {
      return false;
    }
    const TensorSpec& x = c.inputs[Activation::kX];
    const TensorSpec& other = c.inputs[Activation::kOther];
    if (!is_training_dtype(x.dtype) || x.dim() != 2) {
      return false;
    }
    const auto is_like_x = [&](const TensorSpec& spec) {
      return spec.dtype == x.dtype && spec.sizes == x.sizes && has_dense_rows(spec) &&
             !spec.may_overlap_itself();
    };
    const bool is_bias =
        !other.defined() || (is_training_dtype(other.dtype) && other.dim() == 1 &&
                             other.sizes[0] == x.sizes[1] && other.is_contiguous());
    return is_like_x(x) && (is_gated() ? is_like_x(other) : is_bias) &&
           (!backward_ || is_like_x(c.inputs[Activation::kGrad]));
  }

  std::string class_of(const Case& c) const override {
    const Activation problem(c);
    const bool is_huge = std::ranges::any_of(c.inputs, &TensorSpec::is_huge);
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

struct ActivationPasses {
  const Op& forward;
  const Op& backward;
};

ActivationPasses declare_activation(Kind kind, const std::string& name) {
  const bool is_gated = kind != Kind::kBiasGelu;
  const bool has_tanh = kind != Kind::kSwiglu;
  const std::string tensors = is_gated ? "(Tensor gate, Tensor up" : "(Tensor x, Tensor? bias";
  const std::string tanh = has_tanh ? ", bool tanh) -> " : ") -> ";
  const std::string operands = is_gated ? "[m,n] [m,n]" : "[m,n] [n]";
  const Declaration op{
      .name = name,
      .family = "activation",
      .inputs = 2,
      .attributes = std::vector<std::string>(has_tanh ? 1 : 0, "tanh"),
      .overloads = {fused(name + tensors + tanh + "Tensor", Layouts::kDenseRows, like_first)},
      .probes = {{"normal data"}, {"data far into both tails"}, {"NaN and infinity"}},
      .typical = operands,
      .entry = "simmer::" + name,
      .example = operands + (has_tanh ? " tanh" : "")};
  const auto backward = fused(name + "_backward" + tensors + ", Tensor grad" + tanh +
                                  (is_gated ? "(Tensor, Tensor)" : "Tensor"),
                              Layouts::kDenseRows, is_gated ? like_first<2> : like_first<1>);
  return {declare<ActivationOp>(op, kind),
          declare<ActivationOp>(op.backward(3, {backward}, operands + " [m,n]"), kind)};
}

/// In the order of Kind.
const std::array kActivations{declare_activation(Kind::kSwiglu, "swiglu"),
                              declare_activation(Kind::kGeglu, "geglu"),
                              declare_activation(Kind::kBiasGelu, "bias_gelu")};

template <Kind kKind>
struct FusedActivation : torch::autograd::Function<FusedActivation<kKind>> {
  static constexpr const ActivationPasses& kOwn = kActivations[static_cast<std::size_t>(kKind)];

  static Call call_of(std::span<const Tensor* const> inputs, const std::int64_t& tanh) {
    return {inputs, {}, std::span(&tanh, kKind == Kind::kSwiglu ? 0 : 1), {}};
  }

  static Tensor of(const Tensor& x, const Tensor& other, std::int64_t tanh) {
    const Tensor matrix = as_matrix(x);
    const std::array inputs{&matrix, &other};
    const Tensor result = is_transformed(inputs)
                              ? run_plainly(kOwn.forward, call_of(inputs, tanh))[0]
                              : FusedActivation::apply(matrix, as_optional(other), tanh);
    return result.view_symint(x.sym_sizes());
  }

  static Tensor forward(AutogradContext* context, const Tensor& x,
                        const std::optional<Tensor>& optional_other, std::int64_t tanh) {
    const Tensor other = optional_other.value_or(Tensor());
    context->save_for_backward({x, other});
    context->saved_data["tanh"] = tanh;
    return run_pass(kOwn.forward, call_of(std::array{&x, &other}, tanh))[0];
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const Tensor& other = saved[Activation::kOther];
    const Outputs results =
        run_pass(kOwn.backward, call_of(std::array{saved.data(), &other, grads.data()},
                                        context->saved_data["tanh"].toInt()));
    if (kKind != Kind::kBiasGelu) {
      return {results[0], results[1], {}};
    }
    const bool wants_bias = other.defined() && context->needs_input_grad(Activation::kOther);
    return {results[0],
            wants_bias ? results[0].sum(0, false, widened(other.scalar_type())) : Tensor(),
            {}};
  }
};

bool is_tanh(const ArgumentCheck& check, std::string_view approximate) {
  check.expect(approximate == "none" || approximate == "tanh", "approximate",
               R"(be "none" or "tanh")", approximate);
  return approximate == "tanh";
}

template <Kind kKind>
Tensor gated(const char* op, const Tensor& gate, const Tensor& up, std::string_view approximate) {
  const ArgumentCheck check(op, "gate", gate);
  check.like_first("up", up);
  const at::ScalarType dtype = c10::promoteTypes(gate.scalar_type(), up.scalar_type());
  // For the gradient of up alone, the plain definition saves neither operand.
  const bool copies = c10::GradMode::is_enabled() && up.requires_grad() && !gate.requires_grad();
  return FusedActivation<kKind>::of(gate.to(dtype, false, copies),
                                    as_matrix(up.to(dtype, false, copies)),
                                    is_tanh(check, approximate));
}

Tensor swiglu(const Tensor& gate, const Tensor& up) {
  return gated<Kind::kSwiglu>("swiglu", gate, up, "none");
}

Tensor geglu(const Tensor& gate, const Tensor& up, std::string_view approximate) {
  return gated<Kind::kGeglu>("geglu", gate, up, approximate);
}

Tensor bias_gelu(const Tensor& x, const std::optional<Tensor>& optional_bias,
                 std::string_view approximate) {
  const Tensor bias = optional_bias.value_or(Tensor());
  const ArgumentCheck check("bias_gelu", "x", x);
  check.optional_row("bias", bias);
  return FusedActivation<Kind::kBiasGelu>::of(x, bias, is_tanh(check, approximate));
}

const PublicOperator kPublicSwiglu("swiglu(Tensor gate, Tensor up) -> Tensor", swiglu);
const PublicOperator kPublicGeglu("geglu(Tensor gate, Tensor up, str approximate='none') -> Tensor",
                                  geglu);
const PublicOperator kPublicBiasGelu(
    "bias_gelu(Tensor x, Tensor? bias=None, str approximate='none') -> Tensor", bias_gelu);

}  // namespace

Activation::Activation(const Case& c)
    : kind(static_cast<const ActivationOp*>(c.op)->kind()),
      backward(c.inputs.size() > kGrad),
      tanh(kind != Kind::kSwiglu && c.attributes[kTanh] != 0),
      result(TensorSpec::contiguous(c.inputs[kX].dtype, c.inputs[kX].sizes)),
      rows(result.sizes[0]),
      columns(result.sizes[1]),
      width(common_pack_width(result.dtype, columns, c.inputs)) {}

}  // namespace simmer
