// simmer::swiglu, geglu and bias_gelu.

#include "references/ops/activation.h"

#include <torch/csrc/autograd/custom_function.h>

#include <array>

#include "runtime/fused/arguments.h"
#include "runtime/fused/leaf.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Kind = Activation::Kind;

template <int kCount>
Outputs like_x(const Call& call) {
  const Tensor& x = *call.inputs[Activation::kX];
  Outputs outputs;
  for (int i = 0; i < kCount; ++i) {
    outputs.push_back(x.new_empty_symint(x.sym_sizes()));
  }
  return outputs;
}

template <Kind kKind, bool kBackward>
const Op& op_of() {
  return activation_op(kKind, kBackward);
}

struct Passes {
  Leaf forward;
  Leaf backward;
};

template <Kind kKind>
Passes passes(const char* entry, const char* example, const char* forward, const char* backward) {
  const auto fake_gradients = like_x < kKind == Kind::kBiasGelu ? 1 : 2 > ;
  return {Leaf({op_of<kKind, false>, forward, like_x<1>, true, entry, example}),
          Leaf({op_of<kKind, true>, backward, fake_gradients, true, entry, example})};
}

/// In the order of Kind.
const std::array<Passes, 3> kPasses{
    passes<Kind::kSwiglu>("simmer::swiglu", "[m,n] [m,n]", "(Tensor gate, Tensor up) -> Tensor",
                          "(Tensor gate, Tensor up, Tensor grad) -> (Tensor, Tensor)"),
    passes<Kind::kGeglu>("simmer::geglu", "[m,n] [m,n] tanh",
                         "(Tensor gate, Tensor up, bool tanh) -> Tensor",
                         "(Tensor gate, Tensor up, Tensor grad, bool tanh) -> (Tensor, Tensor)"),
    passes<Kind::kBiasGelu>("simmer::bias_gelu", "[m,n] [n] tanh",
                            "(Tensor x, Tensor? bias, bool tanh) -> Tensor",
                            "(Tensor x, Tensor? bias, Tensor grad, bool tanh) -> Tensor")};

template <Kind kKind>
struct FusedActivation : torch::autograd::Function<FusedActivation<kKind>> {
  static constexpr const Passes& kOwn = kPasses[static_cast<std::size_t>(kKind)];

  static Call call_of(std::span<const Tensor* const> inputs, const std::int64_t& tanh) {
    return {inputs, {}, std::span(&tanh, kKind == Kind::kSwiglu ? 0 : 1), {}};
  }

  static Tensor of(const Tensor& x, const Tensor& other, std::int64_t tanh) {
    const Tensor matrix = as_matrix(x);
    const std::array inputs{&matrix, &other};
    const Tensor result = is_transformed(inputs)
                              ? kOwn.forward.plain(call_of(inputs, tanh))[0]
                              : FusedActivation::apply(matrix, as_optional(other), tanh);
    return result.view_symint(x.sym_sizes());
  }

  static Tensor forward(AutogradContext* context, const Tensor& x,
                        const std::optional<Tensor>& optional_other, std::int64_t tanh) {
    const Tensor other = optional_other.value_or(Tensor());
    context->save_for_backward({x, other});
    context->saved_data["tanh"] = tanh;
    return kOwn.forward(call_of(std::array{&x, &other}, tanh))[0];
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const Tensor& other = saved[Activation::kOther];
    const Outputs results = kOwn.backward(call_of(std::array{saved.data(), &other, grads.data()},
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

TORCH_LIBRARY_FRAGMENT(simmer, library) {
  define_composite(library, "swiglu(Tensor gate, Tensor up) -> Tensor", swiglu);
  define_composite(library, "geglu(Tensor gate, Tensor up, str approximate='none') -> Tensor",
                   geglu);
  define_composite(library,
                   "bias_gelu(Tensor x, Tensor? bias=None, str approximate='none') -> Tensor",
                   bias_gelu);
}

}  // namespace
}  // namespace simmer::runtime
