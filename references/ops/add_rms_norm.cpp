#include "references/ops/add_rms_norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/rms_norm.h>

#include <algorithm>
#include <array>
#include <limits>
#include <stdexcept>
#include <utility>

#include "references/core/dtype_code.h"
#include "references/core/fused_operator.h"
#include "references/core/text.h"
#include "references/support/argument_check.h"
#include "references/support/normalization.h"
#include "references/support/packs.h"

namespace simmer {
namespace {

using namespace normalization;
using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr std::array<std::int64_t, 1> kAlongRows{1};
constexpr std::array<std::int64_t, 1> kAlongColumns{0};

bool is_dense_float(const TensorSpec& spec, c10::IntArrayRef sizes) {
  return is_training_dtype(spec.dtype) && is_dense(spec, spec.dtype, sizes);
}

Tensor in_fp32_or_wider(const Tensor& tensor) { return tensor.to(widened(tensor.scalar_type())); }

class AddRmsNormOp : public Op {
 public:
  using Op::Op;

  std::string text_of(std::size_t attribute, std::int64_t value) const final {
    return attribute == AddRmsNorm::kTo ? std::string(dtype_name(dtype_of_code(value)))
                                        : std::to_string(value);
  }

  std::int64_t value_of(std::size_t attribute, std::string_view text) const final {
    if (attribute != AddRmsNorm::kTo) {
      return parse_integer(text);
    }
    const auto* const found = std::ranges::find(kCodedDtypes, text, dtype_name);
    if (found == kCodedDtypes.end()) {
      throw std::invalid_argument(c10::str("'", text, "' is not a floating dtype"));
    }
    return dtype_code(*found);
  }

  bool accepts(const Case& c) const final {
    if (!is_functional(c)) {
      return false;
    }
    const TensorSpec& x = c.inputs[AddRmsNorm::kX];
    const TensorSpec& weight = c.inputs[AddRmsNorm::kWeight];
    const std::int64_t to = c.attributes[AddRmsNorm::kTo];
    return x.dim() == 2 && is_dense_float(x, x.sizes) &&
           (!weight.defined() || is_dense_float(weight, {x.sizes[1]})) && to >= 0 &&
           to < dtype_code(at::kDouble) && accepts_the_rest(c, x);
  }

  std::string class_of(const Case& c) const final {
    const AddRmsNorm norm(c);
    std::string text;
    for (const TensorSpec& input : c.inputs) {
      text += c10::str(input.defined() ? dtype_name(input.dtype) : "none", " ");
    }
    return c10::str(text, "to ", dtype_name(norm.converted.dtype), " columns", norm.columns,
                    " width", norm.width, norm.weight_grad.defined() ? " weight_grad" : "",
                    norm.x.numel() > std::numeric_limits<std::int32_t>::max() ? " huge" : "");
  }

  Work work(const Case& c) const final {
    const AddRmsNorm norm(c);
    const bool writes_x = norm.backward || c.inputs[AddRmsNorm::kAddend].defined();
    std::int64_t bytes = norm.converted.bytes() + (writes_x ? norm.x.bytes() : 0);
    for (const TensorSpec& input : c.inputs) {
      bytes += input.bytes();
    }
    return {8 * static_cast<double>(norm.x.numel()), static_cast<double>(bytes)};
  }

  Features features(const Case& c) const final {
    const AddRmsNorm norm(c);
    return {scaled_log(norm.rows, 12), scaled_log(norm.columns, 10), scaled_log(norm.width, 2)};
  }

  std::vector<Axis> axes(const Case& c) const final {
    const AddRmsNorm norm(c);
    // The weight's gradient ties the rows together.
    if (norm.weight_grad.defined()) {
      return {};
    }
    Axis axis{norm.rows, std::vector(c.inputs.size(), 0), {0, 0, 0}};
    axis.input_dims[AddRmsNorm::kWeight] = Axis::kAbsent;
    return {axis};
  }

 private:
  virtual bool accepts_the_rest(const Case& c, const TensorSpec& x) const = 0;
};

class AddRmsNormForward final : public AddRmsNormOp {
 public:
  using AddRmsNormOp::AddRmsNormOp;

  Outputs stock(const Call& call) const override {
    const at::Tensor& x = *call.inputs[AddRmsNorm::kX];
    const at::Tensor& weight = *call.inputs[AddRmsNorm::kWeight];
    const at::Tensor& addend = *call.inputs[AddRmsNorm::kAddend];
    const at::Tensor sum = addend.defined() ? (x + addend).to(x.scalar_type()) : at::Tensor();
    const at::Tensor wide = in_fp32_or_wider(addend.defined() ? sum : x);
    const at::Tensor rstd = (wide.square().mean(1, true) + call.scalars[0]).rsqrt();
    const at::Tensor output = weight.defined() ? wide * rstd * weight : wide * rstd;
    return {output.to(dtype_of_code(call.attributes[AddRmsNorm::kTo])), sum, rstd};
  }

  void generate(const Case& /*c*/, int probe, Operands& operands,
                at::Generator& random) const override {
    fill_input(operands.inputs[AddRmsNorm::kX], kAlongRows, probe, random);
    fill_parameter(operands.inputs[AddRmsNorm::kWeight], random);
    fill_parameter(operands.inputs[AddRmsNorm::kAddend], random);
    operands.scalars = {1e-3};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const at::Tensor& x = operands.inputs[AddRmsNorm::kX];
    const at::Tensor& addend = operands.inputs[AddRmsNorm::kAddend];
    const at::Tensor sum = addend.defined() ? x + addend : x;
    const Normalized result =
        forward(sum.to(c.inputs[AddRmsNorm::kX].dtype).to(at::kDouble),
                operands.inputs[AddRmsNorm::kWeight], {}, kAlongRows, operands.scalars[0], false);
    return {result.output, {sum}, result.rstd};
  }

 private:
  bool accepts_the_rest(const Case& c, const TensorSpec& x) const override {
    const TensorSpec& addend = c.inputs[AddRmsNorm::kAddend];
    return (!addend.defined() || is_dense_float(addend, x.sizes)) &&
           c.attributes[AddRmsNorm::kTo] != 0;
  }
};

class AddRmsNormBackward final : public AddRmsNormOp {
 public:
  using AddRmsNormOp::AddRmsNormOp;

  Outputs stock(const Call& call) const override {
    const auto in = [&](int input) -> const at::Tensor& { return *call.inputs[input]; };
    const at::Tensor& weight = in(AddRmsNorm::kWeight);
    const at::Tensor& rstd = in(AddRmsNorm::kRstd);
    const at::Tensor grad = in_fp32_or_wider(in(AddRmsNorm::kGrad));
    const at::Tensor normal = in(AddRmsNorm::kX)*rstd;
    const at::Tensor weighted = weight.defined() ? grad * weight : grad;
    at::Tensor of_x = (weighted - normal * (weighted * normal).mean(1, true)) * rstd;
    if (in(AddRmsNorm::kAddend).defined()) {
      of_x = of_x + in(AddRmsNorm::kAddend);
    }
    const std::int64_t to = call.attributes[AddRmsNorm::kTo];
    return {of_x.to(in(AddRmsNorm::kX).scalar_type()),
            call.attributes[AddRmsNorm::kWeightGrad] != 0
                ? (grad * normal).sum(0).to(weight.scalar_type())
                : at::Tensor(),
            to != 0 ? of_x.to(dtype_of_code(to), false, true) : at::Tensor()};
  }

  void generate(const Case& /*c*/, int probe, Operands& operands,
                at::Generator& random) const override {
    const auto& in = operands.inputs;
    fill_backward(in[AddRmsNorm::kGrad], in[AddRmsNorm::kX], {}, in[AddRmsNorm::kRstd], kAlongRows,
                  probe, random);
    fill_parameter(in[AddRmsNorm::kWeight], random);
    fill_parameter(in[AddRmsNorm::kAddend], random);
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const auto& in = operands.inputs;
    const Gradients of =
        backward(in[AddRmsNorm::kGrad], in[AddRmsNorm::kX], {}, in[AddRmsNorm::kRstd],
                 in[AddRmsNorm::kWeight], kAlongRows, kAlongColumns);
    if (in[AddRmsNorm::kAddend].defined()) {
      of.input.value.add_(in[AddRmsNorm::kAddend]);
      of.input.magnitude.hypot_(in[AddRmsNorm::kAddend]);
    }
    return {of.input, reshaped(of.weight, {AddRmsNorm(c).columns}), of.input};
  }

 private:
  bool accepts_the_rest(const Case& c, const TensorSpec& x) const override {
    return is_absent_or_dense(c.inputs[AddRmsNorm::kAddend], x.dtype, x.sizes) &&
           is_dense_float(c.inputs[AddRmsNorm::kGrad], x.sizes) &&
           is_dense(c.inputs[AddRmsNorm::kRstd], at::kFloat, {x.sizes[0], 1}) &&
           (c.attributes[AddRmsNorm::kWeightGrad] == 0 || c.inputs[AddRmsNorm::kWeight].defined());
  }
};

Tensor fake_if(bool is_wanted, const Tensor& model, at::ScalarType dtype) {
  return is_wanted ? model.new_empty_symint(model.sym_sizes(), model.options().dtype(dtype))
                   : Tensor();
}

Tensor fake_converted(const Call& call) {
  const std::int64_t to = call.attributes[AddRmsNorm::kTo];
  return fake_if(to != 0, *call.inputs[AddRmsNorm::kX], dtype_of_code(to));
}

Outputs fake_forward(const Call& call) {
  const Tensor& x = *call.inputs[AddRmsNorm::kX];
  return {fake_converted(call),
          fake_if(call.inputs[AddRmsNorm::kAddend]->defined(), x, x.scalar_type()),
          x.new_empty_symint({x.sym_size(0), 1}, x.options().dtype(widened(x.scalar_type())))};
}

Outputs fake_backward(const Call& call) {
  const Tensor& x = *call.inputs[AddRmsNorm::kX];
  const Tensor& weight = *call.inputs[AddRmsNorm::kWeight];
  return {fake_if(true, x, x.scalar_type()),
          fake_if(call.attributes[AddRmsNorm::kWeightGrad] != 0, weight, weight.scalar_type()),
          fake_converted(call)};
}

const Op& kAddRmsNorm = declare<AddRmsNormForward>(
    {.name = "add_rms_norm",
     .inputs = 3,
     .attributes = {"to"},
     .overloads = {fused("add_rms_norm(Tensor x, Tensor? weight, Tensor? addend, str dtype,"
                         " float eps) -> (Tensor, Tensor, Tensor)",
                         Layouts::kContiguous, fake_forward)},
     .probes = normalization::probes(),
     .typical = "[m,n] [n] [m,n] to=bf16",
     .entry = "simmer::add_rms_norm",
     .example = "[m,n] [m,n] [n] 1e-5"});

const Op& kAddRmsNormBackward = declare<AddRmsNormBackward>([] {
  Declaration op = kAddRmsNorm.declaration().backward(
      5,
      {fused("add_rms_norm_backward(Tensor x, Tensor? weight, Tensor? addend, Tensor grad,"
             " Tensor rstd, str? dtype, bool weight_grad) -> (Tensor, Tensor, Tensor)",
             Layouts::kContiguous, fake_backward)},
      "[m,n] [n] [m,n] [m,n] f32[m,1] weight_grad=1");
  op.family = op.name;
  op.attributes.emplace_back("weight_grad");
  return op;
}());

/// Not a view to autograd, which forbids changing one in place that a function has returned.
Tensor shaped_like(const Tensor& model, const Tensor& matrix) {
  return matrix.defined() ? at::_unsafe_view_symint(matrix, model.sym_sizes()) : Tensor();
}

/// The output, the sum and the statistic, for tensors of any rank.
Outputs normalize(const Tensor& x, const Tensor& weight, const Tensor& addend, std::int64_t to,
                  double eps) {
  const Tensor matrix = as_matrix(x);
  const Tensor added = as_matrix(addend);
  const Outputs results =
      run_pass(kAddRmsNorm, {std::array{&matrix, &weight, &added}, {}, {&to, 1}, {&eps, 1}});
  return {shaped_like(x, results[0]), shaped_like(x, results[1]), results[2]};
}

/// Returns the output, and the sum if there is an addend.
struct FusedRmsNorm : torch::autograd::Function<FusedRmsNorm> {
  static variable_list forward(AutogradContext* context, const Tensor& x,
                               const std::optional<Tensor>& optional_weight,
                               const std::optional<Tensor>& optional_addend, std::int64_t to,
                               double eps) {
    const Tensor weight = optional_weight.value_or(Tensor());
    const Tensor addend = optional_addend.value_or(Tensor());
    const Outputs results = normalize(x, weight, addend, to, eps);
    const bool is_narrower = addend.defined() && addend.dtype() != x.dtype();
    context->set_materialize_grads(false);
    context->save_for_backward({addend.defined() ? results[1] : x, weight, results[2]});
    context->saved_data["addend_dtype"] = is_narrower ? dtype_code(addend.scalar_type()) : 0;
    context->saved_data["eps"] = eps;
    return addend.defined() ? variable_list{results[0], results[1]} : variable_list{results[0]};
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const bool has_addend = grads.size() > 1;
    const Tensor of_sum = has_addend ? grads[1] : Tensor();
    if (!grads[0].defined()) {
      return {of_sum, {}, of_sum, {}, {}};
    }
    const variable_list saved = context->get_saved_variables();
    const Tensor& sum = saved[0];
    const Tensor& weight = saved[1];
    // A second derivative must see that the statistic depends on the data.
    const Tensor rstd = c10::GradMode::is_enabled()
                            ? normalize(sum, {}, {}, dtype_code(sum.scalar_type()),
                                        context->saved_data["eps"].toDouble())[2]
                            : saved[2];
    const std::array<std::int64_t, 2> attributes{
        context->saved_data["addend_dtype"].toInt(),
        weight.defined() && context->needs_input_grad(AddRmsNorm::kWeight)};
    const Tensor matrix = as_matrix(sum);
    const Tensor added = as_matrix(of_sum);
    const Tensor grad = as_matrix(grads[0]);
    const Outputs results = run_pass(
        kAddRmsNormBackward, {std::array{&matrix, &weight, &added, &grad, &rstd}, {}, attributes});
    // The very same tensor for both, or each could take that memory over as its `.grad`.
    const Tensor of_x = shaped_like(sum, results[0]);
    const Tensor of_addend = results[2].defined() ? shaped_like(sum, results[2]) : of_x;
    return {of_x, results[1], has_addend ? of_addend : Tensor(), {}, {}};
  }
};

/// The weight and the options of either op, checked.
struct Norm {
  Norm(const ArgumentCheck& check, const std::optional<Tensor>& optional_weight, double eps,
       at::ScalarType dtype)
      : weight(optional_weight.value_or(Tensor())), eps(eps), dtype(dtype) {
    check.optional_row("weight", weight);
    check.expect(eps >= 0, "eps", "be zero or more", eps);
    check.expect_dtype(is_floating(dtype), "dtype", "a floating one", dtype);
  }

  /// The output and the sum. The addend may be absent.
  variable_list operator()(const Tensor& x, const Tensor& addend) const {
    const std::int64_t to = dtype_code(dtype);
    if (is_transformed(std::array{&x, &weight, &addend})) {
      const Outputs results = normalize(x, weight, addend, to, eps);
      return {results[0], results[1]};
    }
    return FusedRmsNorm::apply(x, as_optional(weight), as_optional(addend), to, eps);
  }

  Tensor weight;
  double eps;
  at::ScalarType dtype;
};

Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight, double eps,
                std::optional<at::ScalarType> dtype) {
  const ArgumentCheck check("rms_norm", "x", x);
  const Norm norm(check, weight, eps, dtype.value_or(autocast_dtype_of(x)));
  // In one dtype a GPU has this as an op of ATen's, which has its own hook and kernels.
  if (x.is_cuda() && norm.dtype == x.scalar_type() &&
      (!norm.weight.defined() || norm.weight.dtype() == x.dtype())) {
    const NoAutocast no_autocast;
    // Its kernel would take a symbolic width for a number.
    return at::rms_norm(x, {x.sym_size(-1).guard_int(__FILE__, __LINE__)}, weight, eps);
  }
  return norm(x, {})[0];
}

std::tuple<Tensor, Tensor> add_rms_norm(const Tensor& x, const Tensor& residual,
                                        const std::optional<Tensor>& weight, double eps,
                                        std::optional<at::ScalarType> dtype) {
  const ArgumentCheck check("add_rms_norm", "x", x);
  check.like_first("residual", residual);
  // The op's sum has the dtype of its first input.
  const at::ScalarType common = c10::promoteTypes(x.scalar_type(), residual.scalar_type());
  const bool x_is_first = x.scalar_type() == common;
  const Tensor first = x_is_first ? x : residual.to(common);
  const Norm norm(check, weight, eps, dtype.value_or(autocast_dtype_of(first)));
  const variable_list results = norm(first, x_is_first ? residual : x);
  // The sum does not depend on the weight.
  const bool is_constant =
      results[1].requires_grad() && !x.requires_grad() && !residual.requires_grad();
  return {results[0], is_constant ? results[1].detach() : results[1]};
}

const PublicOperator kPublicRmsNorm(
    "rms_norm(Tensor x, Tensor? weight=None, float eps=1e-6, ScalarType? dtype=None) -> Tensor",
    rms_norm);
const PublicOperator kPublicAddRmsNorm(
    "add_rms_norm(Tensor x, Tensor residual, Tensor? weight=None, float eps=1e-6,"
    " ScalarType? dtype=None) -> (Tensor, Tensor)",
    add_rms_norm);

}  // namespace

AddRmsNorm::AddRmsNorm(const Case& c)
    : backward(c.inputs.size() > kGrad),
      x(TensorSpec::contiguous(c.inputs[kX].dtype, c.inputs[kX].sizes)),
      rstd(TensorSpec::contiguous(at::kFloat, {x.sizes[0], 1})),
      rows(x.sizes[0]),
      columns(x.sizes[1]),
      width(common_pack_width(x.dtype, columns, std::span(c.inputs).first(backward ? 4 : 3))) {
  if (c.attributes[kTo] != 0) {
    converted = TensorSpec::contiguous(dtype_of_code(c.attributes[kTo]), x.sizes);
  }
  if (backward && c.attributes[kWeightGrad] != 0) {
    weight_grad = TensorSpec::contiguous(c.inputs[kWeight].dtype, {columns});
  }
}

}  // namespace simmer
