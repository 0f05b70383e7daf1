// The elementwise functions, one row for each. Chains are made of them, and the kernels of single
// ops take their expressions from here too.

#include "references/chain/function.h"

#include <algorithm>
#include <stdexcept>

#include "references/chain/form.h"
#include "references/core/aten.h"
#include "references/ops/elementwise.h"

namespace simmer::chain {
namespace {

using enum Function::Trait;

/// For a function of nothing but tensors that is also an op of its own, with kernels for any
/// layout.
template <typename Stock, typename... Others>
Function op(const char* name, const char* expression, const char* opinfo) {
  declare_elementwise(name, kArity<Stock>, {.overloads = {hook<Stock>()}, .opinfo = {opinfo}});
  return {name, std::string_view("ttt", kArity<Stock>), expression, forms<Stock, Others...>()};
}

constexpr const char* kSame = "cast<Result>(a)";
constexpr const char* kSum = "out(wide(a) + wide(b))";
constexpr const char* kScaledSum = "out(fmaf(wide(c), wide(b), wide(a)))";
constexpr const char* kScaledDifference = "out(fmaf(-wide(c), wide(b), wide(a)))";
constexpr const char* kProduct = "out(wide(a) * wide(b))";
constexpr const char* kQuotient = "out(wide(a) / wide(b))";
constexpr const char* kNegative = "out(-wide(a))";
constexpr const char* kMagnitude = "out(fabsf(wide(a)))";
constexpr const char* kRoot = "out(sqrtf(wide(a)))";
constexpr const char* kInverseRoot = "out(rsqrtf(wide(a)))";
constexpr const char* kInverse = "out(1.0f / wide(a))";
constexpr const char* kSign = "out(float((0.0f < wide(a)) - (wide(a) < 0.0f)))";
constexpr const char* kClamped =
    "isnan(wide(a)) ? out(a) : out(fminf(fmaxf(wide(a), wide(b)), wide(c)))";
constexpr const char* kLerp = "out(lerp(wide(a), wide(b), wide(c)))";
constexpr const char* kAddProduct = "out(add_product(wide(a), wide(b), wide(c), wide(d)))";
constexpr const char* kAddQuotient = "out(fmaf(wide(d), wide(b) / wide(c), wide(a)))";
constexpr unsigned kComparison = kPromotes | kCompares;

// clang-format off
std::vector<Function> table() {
  using namespace aten;
  const auto powers = forms<pow_Tensor_Scalar, pow__Scalar>();
  const auto quotients = forms<div_Tensor, div__Tensor, div_out>();
  return {
    op<neg, neg_>("neg", kNegative, "neg"),
    op<aten::exp, exp_>("exp", "out(expf(wide(a)))", "exp"),
    op<relu, relu_>("relu", "isnan(wide(a)) ? out(a) : out(fmaxf(wide(a), 0.0f))", "nn.functional.relu"),
    op<silu, silu_>("silu", "out(wide(a) / (1.0f + expf(-wide(a))))", "nn.functional.silu"),
    op<aten::tanh, tanh_>("tanh", "out(tanhf(wide(a)))", "tanh"),
    op<sigmoid, sigmoid_>("sigmoid", "out(logistic(wide(a)))", "sigmoid"),
    op<silu_backward>("silu_backward", "out(wide(a) * logistic(wide(b)) * fmaf(wide(b), 1.0f - logistic(wide(b)), 1.0f))", "nn.functional.silu"),
    op<tanh_backward>("tanh_backward", "out(wide(a) * rounded(1.0f - rounded(wide(b) * wide(b))))", "tanh"),
    op<sigmoid_backward>("sigmoid_backward", "out(rounded(wide(a) * rounded(1.0f - wide(b))) * wide(b))", "sigmoid"),

    {"threshold_backward", "ttn", "wide(a) <= 0.0f ? out(0.0f) : out(b)", forms<threshold_backward>(), kSwaps, 0},
    {"gelu", "t", "out(curve_of_gelu(wide(a)))", forms<gelu>(), 0, {}, "none"},
    {"gelu_by_tanh", "t", "out(curve_of_gelu_by_tanh(wide(a)))", forms<gelu>(), 0, {}, "tanh"},
    {"gelu_backward", "tt", "out(wide(a) * curve_of_gelu_backward(wide(b)))", forms<gelu_backward>(), 0, {}, "none"},
    {"gelu_backward_by_tanh", "tt", "out(wide(a) * curve_of_gelu_backward_by_tanh(wide(b)))", forms<gelu_backward>(), 0, {}, "tanh"},
    {"hardswish", "t", "out(wide(a) * ramp(wide(a)) * kSixth)", forms<hardswish, hardswish_>()},
    {"hardswish_backward", "tt", "wide(b) <= -3.0f ? out(0.0f) : wide(b) < 3.0f ? out(wide(a) * (wide(b) / 3.0f + 0.5f)) : out(a)", forms<hardswish_backward>()},
    {"hardsigmoid", "t", "out(ramp(wide(a)) * kSixth)", forms<hardsigmoid, hardsigmoid_>()},
    {"hardsigmoid_backward", "tt", "fabsf(wide(b)) < 3.0f ? out(wide(a) * kSixth) : out(0.0f)", forms<hardsigmoid_backward>()},
    {"hardtanh", "tnn", kClamped, forms<hardtanh, hardtanh_>()},
    {"hardtanh_backward", "ttnn", "wide(b) <= wide(c) || wide(b) >= wide(d) ? out(0.0f) : out(a)", forms<hardtanh_backward>()},
    {"dropout_backward", "tmn", "out(wide(b) * wide(a) * wide(c))", forms<native_dropout_backward>(), kContiguous},
    {"dropout", "tn", "out(wide(a) * wide(c) * (1.0f / wide(b)))", forms<native_dropout>(), kContiguous | kDropsOut},

    {"add", "xxn", kScaledSum, forms<add_Tensor, add__Tensor, add_out>(), kPromotes},
    {"sub", "xxn", kScaledDifference, forms<sub_Tensor, sub__Tensor, sub_out>(), kPromotes | kRefusesZero},
    {"mul", "xx", kProduct, forms<mul_Tensor, mul__Tensor, mul_out>(), kPromotes},
    {"div", "tt", kQuotient, quotients, kPromotes},
    {"div_by_number", "tw", kProduct, quotients, kInvertsNumber},
    {"addcmul", "tttn", kAddProduct, forms<addcmul, addcmul_>()},
    {"addcdiv", "tttn", kAddQuotient, forms<addcdiv, addcdiv_>()},
    {"lerp", "ttn", kLerp, forms<lerp_Scalar, lerp__Scalar>()},

    {"abs", "t", kMagnitude, forms<aten::abs, abs_>()},
    {"sign", "t", kSign, forms<sign, sign_>()},
    {"sqrt", "t", kRoot, forms<aten::sqrt, sqrt_>()},
    {"rsqrt", "t", kInverseRoot, forms<aten::rsqrt, rsqrt_>()},
    {"reciprocal", "t", kInverse, forms<reciprocal, reciprocal_>()},
    {"log", "t", "out(logf(wide(a)))", forms<aten::log, log_>()},
    {"log1p", "t", "out(log1pf(wide(a)))", forms<aten::log1p, log1p_>()},
    {"erf", "t", "out(erff(wide(a)))", forms<aten::erf, erf_>()},
    {"sin", "t", "out(sinf(wide(a)))", forms<aten::sin, sin_>()},
    {"cos", "t", "out(cosf(wide(a)))", forms<aten::cos, cos_>()},
    {"pow_1", "tn", kSame, powers, 0, 1},
    {"pow_2", "tn", "out(wide(a) * wide(a))", powers, 0, 2},
    {"pow_3", "tn", "out(rounded(wide(a) * wide(a)) * wide(a))", powers, 0, 3},
    {"pow_half", "tn", kRoot, powers, 0, 0.5},
    {"pow_minus_half", "tn", kInverseRoot, powers, 0, -0.5},
    {"pow_minus_1", "tn", kInverse, powers, 0, -1},

    {"clamp", "tnn", kClamped, forms<aten::clamp, clamp_>()},
    {"maximum", "tt", "isnan(wide(a)) ? out(a) : isnan(wide(b)) ? out(b) : out(fmaxf(wide(a), wide(b)))", forms<maximum>(), kPromotes},
    {"minimum", "tt", "isnan(wide(a)) ? out(a) : isnan(wide(b)) ? out(b) : out(fminf(wide(a), wide(b)))", forms<minimum>(), kPromotes},
    {"where", "mtt", "a.byte != 0 ? out(b) : out(c)", forms<where_self>()},
    {"masked_fill", "tmn", "b.byte != 0 ? out(c) : out(a)", forms<masked_fill_Scalar, masked_fill__Scalar>(), kContiguous},
    {"lt", "tt", "flag(wide(a) < wide(b))", forms<lt_Tensor>(), kComparison},
    {"le", "tt", "flag(wide(a) <= wide(b))", forms<le_Tensor>(), kComparison},
    {"gt", "tt", "flag(wide(a) > wide(b))", forms<gt_Tensor>(), kComparison},
    {"ge", "tt", "flag(wide(a) >= wide(b))", forms<ge_Tensor>(), kComparison},
    {"eq", "tt", "flag(wide(a) == wide(b))", forms<eq_Tensor>(), kComparison},
    {"ne", "tt", "flag(wide(a) != wide(b))", forms<ne_Tensor>(), kComparison},
    {"lt_number", "tw", "flag(wide(a) < rounded(wide(b)))", forms<lt_Scalar>(), kCompares},
    {"le_number", "tw", "flag(wide(a) <= rounded(wide(b)))", forms<le_Scalar>(), kCompares},
    {"gt_number", "tw", "flag(wide(a) > rounded(wide(b)))", forms<gt_Scalar>(), kCompares},
    {"ge_number", "tw", "flag(wide(a) >= rounded(wide(b)))", forms<ge_Scalar>(), kCompares},
    {"eq_number", "tw", "flag(wide(a) == rounded(wide(b)))", forms<eq_Scalar>(), kCompares},
    {"ne_number", "tw", "flag(wide(a) != rounded(wide(b)))", forms<ne_Scalar>(), kCompares},

    {"copy", "t", kSame, forms<copy_>(), kOverwrites | kPromotes},
    {"fill", "n", "out(a)", forms<fill__Scalar>(), kOverwrites},
    {"to_f32", "t", kSame, forms<_to_copy>(), kPromotes, {}, {}, at::kFloat},
    {"to_bf16", "t", kSame, forms<_to_copy>(), kPromotes, {}, {}, at::kBFloat16},
    {"to_f16", "t", kSame, forms<_to_copy>(), kPromotes, {}, {}, at::kHalf},
    {"cat", "pp", "joined(a, b)", forms<aten::cat>()},
    {"slice_backward", "p", kSame, forms<slice_backward>()},

    {"row_sum", "t", "out(a)", forms<sum_dim_IntList>(), kAddsRows},
    {"row_mean", "t", "out(a)", forms<mean_dim>(), kAddsRows | kAverages},
    {"anchor", "t", "", {}, kAnchors},
    {"leading_anchor", "", "", {}, kAnchors},

    {"foreach_add", "tn", kSum, forms<_foreach_add_Scalar, _foreach_add__Scalar>(), kOnLists},
    {"foreach_add_list", "ttn", kScaledSum, forms<_foreach_add_List, _foreach_add__List>(), kOnLists},
    {"foreach_sub_list", "ttn", kScaledDifference, forms<_foreach_sub_List, _foreach_sub__List>(), kOnLists},
    {"foreach_mul", "tn", kProduct, forms<_foreach_mul_Scalar, _foreach_mul__Scalar>(), kOnLists},
    {"foreach_mul_each", "te", kProduct, forms<_foreach_mul_ScalarList, _foreach_mul__ScalarList>(), kOnLists},
    {"foreach_mul_list", "tt", kProduct, forms<_foreach_mul_List, _foreach_mul__List>(), kOnLists},
    {"foreach_mul_by_tensor", "ts", kProduct, forms<_foreach_mul_Tensor, _foreach_mul__Tensor>(), kOnLists},
    {"foreach_div", "te", kQuotient, forms<_foreach_div_ScalarList, _foreach_div__ScalarList>(), kOnLists},
    {"foreach_div_by_number", "tn", kProduct, forms<_foreach_div_Scalar, _foreach_div__Scalar>(), kOnLists | kInvertsNumber},
    {"foreach_div_list", "tt", kQuotient, forms<_foreach_div_List, _foreach_div__List>(), kOnLists},
    {"foreach_lerp", "ttn", kLerp, forms<_foreach_lerp_Scalar, _foreach_lerp__Scalar>(), kOnLists | kKeepsVersions},
    {"foreach_addcmul", "tttn", kAddProduct, forms<_foreach_addcmul_Scalar, _foreach_addcmul__Scalar>(), kOnLists},
    {"foreach_addcdiv", "ttte", kAddQuotient, forms<_foreach_addcdiv_ScalarList, _foreach_addcdiv__ScalarList>(), kOnLists},
    {"foreach_addcdiv_by_number", "tttn", kAddQuotient, forms<_foreach_addcdiv_Scalar, _foreach_addcdiv__Scalar>(), kOnLists},
    {"foreach_maximum", "tt", "isnan(wide(a)) || wide(a) > wide(b) ? out(a) : out(b)", forms<_foreach_maximum_List, _foreach_maximum__List>(), kOnLists},
    {"foreach_sqrt", "t", kRoot, forms<_foreach_sqrt, _foreach_sqrt_>(), kOnLists},
    {"foreach_reciprocal", "t", kInverse, forms<_foreach_reciprocal, _foreach_reciprocal_>(), kOnLists},
    {"foreach_neg", "t", kNegative, forms<_foreach_neg, _foreach_neg_>(), kOnLists},
    {"foreach_abs", "t", kMagnitude, forms<_foreach_abs, _foreach_abs_>(), kOnLists},
    {"foreach_sign", "t", kSign, forms<_foreach_sign, _foreach_sign_>(), kOnLists}};
}
// clang-format on

/// The table declares its ops as the library loads.
const std::span<const Function> kDeclared = functions();

}  // namespace

const Form* Function::form(Form::Target target) const {
  const auto found = std::ranges::find(forms, target, &Form::target);
  return found == forms.end() ? nullptr : &*found;
}

std::span<const Function> functions() {
  static const auto* const all = new std::vector(table());  // hooks may run during exit
  return *all;
}

const Function& function_named(std::string_view name) {
  const auto found = std::ranges::find(functions(), name, &Function::name);
  if (found == functions().end()) {
    throw std::invalid_argument("there is no elementwise function '" + std::string(name) + "'");
  }
  return *found;
}

const Function& anchor_function(bool has_input) {
  static const Function& with_input = function_named("anchor");
  static const Function& without = function_named("leading_anchor");
  return has_input ? with_input : without;
}

}  // namespace simmer::chain
