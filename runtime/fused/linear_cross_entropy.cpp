// simmer::linear_cross_entropy.

#include <ATen/core/Reduction.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mul.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "references/core/fused_operator.h"
#include "runtime/fused/chunked_loss.h"
#include "runtime/fused/loss.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Wanted = std::array<bool, 3>;

/// The first three may have gradients, which a forward pass may save after all four.
enum Operand : std::uint8_t { kX, kWeight, kBias, kLabels, kOperands };

/// A call on a matrix x, with the sum of the losses in place of their mean.
struct Problem {
  /// Differentiable, and with all the logits at once.
  Tensor plain() const {
    const NoAutocast no_autocast;
    const Tensor bias = operands[kBias].defined() ? operands[kBias].to(dtype) : Tensor();
    return loss(at::linear(operands[kX].to(dtype), operands[kWeight].to(dtype), bias),
                operands[kLabels]);
  }

  /// The rows' losses, and then the gradients. The cotangent is a scalar or has one for each row.
  variable_list in_chunks(const Tensor& cotangent, Wanted of) const {
    const auto [losses, of_x, of_weight, of_bias] = chunked_loss(
        operands[kX], operands[kWeight], as_optional(operands[kBias]), operands[kLabels],
        cotangent.expand_as(operands[kLabels]), dtype, loss.ignore_index, loss.smoothing, of);
    return {losses, of_x, of_weight, of_bias};
  }

  /// For a backward pass that is itself being differentiated or transformed.
  variable_list plain_gradients(const Tensor& cotangent) const {
    const bool create_graph = c10::GradMode::is_enabled();
    const c10::AutoGradMode with_graph(true);
    // Through aliases, since x may itself depend on a tied weight.
    Problem aliased = *this;
    variable_list inputs;
    for (const int i : {kX, kWeight, kBias}) {
      if (wanted[i]) {
        inputs.push_back(aliased.operands[i] = operands[i].view_as(operands[i]));
      }
    }
    const variable_list found =
        torch::autograd::grad({aliased.plain()}, inputs, {cotangent}, std::nullopt, create_graph);
    variable_list gradients(wanted.size());
    auto next = found.begin();
    for (const int i : {kX, kWeight, kBias}) {
      gradients[i] = wanted[i] ? *next++ : Tensor();
    }
    return gradients;
  }

  /// The forward pass has the logits at hand, so taking the gradients there saves a fourth product.
  /// That needs a cotangent that all rows share, and a dtype that can do without the loss scale.
  bool takes_gradients_early() const {
    return loss.reduction != at::Reduction::None && dtype != at::kHalf;
  }

  variable_list operands;
  at::ScalarType dtype;  // of the products
  Loss loss;
  Wanted wanted;
};

/// gradient · factor in `dtype`, in one pass and without rounding the factor.
Tensor scaled(const Tensor& gradient, const Tensor& factor, at::ScalarType dtype) {
  Tensor result = gradient.new_empty_symint(gradient.sym_sizes(), gradient.options().dtype(dtype));
  return at::mul_out(result, gradient, factor.unsqueeze(0));
}

struct FusedLinearCrossEntropy : torch::autograd::Function<FusedLinearCrossEntropy> {
  /// The job's own operands come beside the problem's, which may be copies, to get the gradients.
  static Tensor forward(AutogradContext* context, const Tensor& x, const Tensor& weight,
                        const std::optional<Tensor>& bias, const Problem& problem) {
    const variable_list results =
        problem.in_chunks(x.new_ones({}, x.options().dtype(widened(problem.dtype))),
                          problem.takes_gradients_early() ? problem.wanted : Wanted{});
    variable_list saved = problem.operands;
    saved.insert(saved.end(), results.begin() + 1, results.end());
    context->save_for_backward(std::move(saved));
    context->saved_data = {{"dtype", problem.dtype},
                           {"x", x.scalar_type()},
                           {"weight", weight.scalar_type()},
                           {"bias", bias.value_or(x).scalar_type()},
                           {"ignore_index", problem.loss.ignore_index},
                           {"reduction", problem.loss.reduction},
                           {"smoothing", problem.loss.smoothing}};
    return problem.loss.reduction == at::Reduction::None ? results[0] : results[0].sum();
  }

  static variable_list backward(AutogradContext* context, const variable_list& cotangents) {
    const Tensor& cotangent = cotangents[0];
    const variable_list saved = context->get_saved_variables();
    auto& data = context->saved_data;
    const Problem problem{
        {saved.begin(), saved.begin() + kOperands},
        data["dtype"].toScalarType(),
        {data["ignore_index"].toInt(), data["reduction"].toInt(), data["smoothing"].toDouble()},
        {context->needs_input_grad(kX), context->needs_input_grad(kWeight),
         saved[kBias].defined() && context->needs_input_grad(kBias)}};

    variable_list gradients(problem.wanted.size());
    if (c10::GradMode::is_enabled() || is_transformed(std::array{&cotangent})) {
      gradients = problem.plain_gradients(cotangent);
    } else if (problem.takes_gradients_early()) {
      for (const auto& [i, name] : {std::pair{kX, "x"}, {kWeight, "weight"}, {kBias, "bias"}}) {
        if (problem.wanted[i]) {
          gradients[i] = scaled(saved[kOperands + i], cotangent, data[name].toScalarType());
        }
      }
    } else {
      const variable_list results = problem.in_chunks(cotangent, problem.wanted);
      gradients.assign(results.begin() + 1, results.end());
    }
    gradients.emplace_back();
    return gradients;
  }
};

/// As stock's: NaN with a zero gradient if every label is ignored.
Tensor mean_of(const Tensor& total, const Tensor& labels, std::int64_t ignore_index) {
  const Tensor count = labels.ne(ignore_index).sum();
  return total.div(count.clamp_min(1))
      .masked_fill(count.eq(0), std::numeric_limits<double>::quiet_NaN());
}

at::ScalarType checked_dtype(const ArgumentCheck& check, const Tensor& x, const Tensor& weight,
                             const Tensor& bias) {
  check.floating("weight", weight);
  if (weight.dim() != 2 || weight.sym_size(0) == 0 || weight.sym_size(1) != x.sym_size(-1)) {
    check.expect(false, "weight", c10::str("have the sizes [classes, ", x.sym_size(-1), "]"),
                 weight.sym_sizes());
  }
  const at::ScalarType dtype = autocast_dtype_of(x);
  check.expect_dtype(autocast_dtype_of(weight) == dtype, "weight", "of the dtype of x",
                     weight.scalar_type());
  if (bias.defined()) {
    check.floating("bias", bias);
    check.expect(bias.dim() == 1 && bias.sym_size(0) == weight.sym_size(0), "bias",
                 "have an element for each row of weight", bias.sym_sizes());
    check.expect_dtype(autocast_dtype_of(bias) == dtype, "bias", "of the dtype of x",
                       bias.scalar_type());
  }
  return dtype;
}

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& target,
                            const std::optional<Tensor>& optional_bias, std::int64_t ignore_index,
                            std::string_view reduction, double smoothing) {
  const Tensor bias = optional_bias.value_or(Tensor());
  const ArgumentCheck check("linear_cross_entropy", "x", x);
  const at::ScalarType dtype = checked_dtype(check, x, weight, bias);
  const Loss loss = Loss::checked(check, x, target, ignore_index, reduction, smoothing);
  const bool is_mean = loss.reduction == at::Reduction::Mean;
  const auto wants = [](const Tensor& operand) {
    return c10::GradMode::is_enabled() && operand.defined() && operand.requires_grad();
  };
  const Tensor matrix = as_matrix(x);
  const Tensor labels = target.flatten();
  // `linear` saves a factor only for the other's gradient, and then as autocast has cast it. What
  // it would not save, the job is free to change before the backward pass.
  const bool saves = wants(x) || wants(weight) || wants(bias);
  const auto to_save = [&](const Tensor& operand, bool linear_saves_it) {
    return saves && operand.defined() ? operand.to(dtype, false, !linear_saves_it) : operand;
  };
  const Problem problem{
      {to_save(matrix, wants(weight)), to_save(weight, wants(x)), to_save(bias, false), labels},
      dtype,
      {ignore_index, is_mean ? std::int64_t{at::Reduction::Sum} : loss.reduction, smoothing},
      {wants(x), wants(weight), wants(bias)}};
  const Tensor result =
      is_transformed(std::array{&x, &weight, &bias})
          ? problem.plain()
          : FusedLinearCrossEntropy::apply(matrix, weight, as_optional(bias), problem);
  if (loss.reduction == at::Reduction::None) {
    return result.view_symint(target.sym_sizes());
  }
  return is_mean ? mean_of(result, labels, ignore_index) : result;
}

const PublicOperator kPublicLinearCrossEntropy(
    "linear_cross_entropy(Tensor x, Tensor weight, Tensor target, Tensor? bias=None,"
    " int ignore_index=-100, str reduction='mean', float label_smoothing=0.0)"
    " -> Tensor",
    linear_cross_entropy);

}  // namespace
}  // namespace simmer::runtime
