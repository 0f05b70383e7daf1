// simmer::rms_norm and add_rms_norm.

#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/rms_norm.h>
#include <torch/csrc/autograd/custom_function.h>

#include <array>
#include <tuple>

#include "references/ops/add_rms_norm.h"
#include "references/support/dtype_code.h"
#include "runtime/fused/arguments.h"
#include "runtime/fused/leaf.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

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

constexpr const char* kExample = "[m,n] [m,n] [n] 1e-5";
const Leaf kForward({add_rms_norm_op,
                     "(Tensor x, Tensor? weight, Tensor? addend, str dtype, float eps)"
                     " -> (Tensor, Tensor, Tensor)",
                     fake_forward, false, "simmer::add_rms_norm", kExample});
const Leaf kBackward({add_rms_norm_backward_op,
                      "(Tensor x, Tensor? weight, Tensor? addend, Tensor grad, Tensor rstd,"
                      " str? dtype, bool weight_grad) -> (Tensor, Tensor, Tensor)",
                      fake_backward, false, "simmer::add_rms_norm", kExample});

/// Not a view to autograd, which forbids changing one in place that a function has returned.
Tensor shaped_like(const Tensor& model, const Tensor& matrix) {
  return matrix.defined() ? at::_unsafe_view_symint(matrix, model.sym_sizes()) : Tensor();
}

/// The output, the sum and the statistic, for tensors of any rank.
Outputs normalize(const Tensor& x, const Tensor& weight, const Tensor& addend, std::int64_t to,
                  double eps) {
  const Tensor matrix = as_matrix(x);
  const Tensor added = as_matrix(addend);
  const Outputs results = kForward({std::array{&matrix, &weight, &added}, {}, {&to, 1}, {&eps, 1}});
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
    const Outputs results =
        kBackward({std::array{&matrix, &weight, &added, &grad, &rstd}, {}, attributes});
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

TORCH_LIBRARY_FRAGMENT(simmer, library) {
  const std::string options = "Tensor? weight=None, float eps=1e-6, ScalarType? dtype=None)";
  define_composite(library, "rms_norm(Tensor x, " + options + " -> Tensor", rms_norm);
  define_composite(library,
                   "add_rms_norm(Tensor x, Tensor residual, " + options + " -> (Tensor, Tensor)",
                   add_rms_norm);
}

}  // namespace
}  // namespace simmer::runtime
