#include "references/ops/add_rms_norm.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <array>
#include <limits>
#include <stdexcept>
#include <utility>

#include "references/core/attribute_text.h"
#include "references/core/text.h"
#include "references/support/dtype_code.h"
#include "references/support/normalization.h"
#include "references/support/packs.h"

namespace simmer {
namespace {

using namespace normalization;

constexpr std::array<std::int64_t, 1> kAlongRows{1};
constexpr std::array<std::int64_t, 1> kAlongColumns{0};

bool is_dense_float(const TensorSpec& spec, c10::IntArrayRef sizes) {
  return is_float(spec.dtype) && is_dense(spec, spec.dtype, sizes);
}

at::Tensor widened(const at::Tensor& tensor) {
  return tensor.to(c10::promoteTypes(tensor.scalar_type(), at::kFloat));
}

class AddRmsNormOp : public Op, public WithAttributeText {
 public:
  AddRmsNormOp(std::string name, std::size_t inputs, std::vector<std::string> attribute_names)
      : Op(std::move(name), std::move(attribute_names)), inputs_(inputs) {}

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
    if (c.inputs.size() != inputs_ || !c.destinations.empty()) {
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
    const auto bytes_of = [](const TensorSpec& spec) {
      return spec.defined() ? static_cast<double>(spec.numel() * spec.element_size()) : 0;
    };
    const bool writes_x = norm.backward || c.inputs[AddRmsNorm::kAddend].defined();
    double bytes = bytes_of(norm.converted) + (writes_x ? bytes_of(norm.x) : 0);
    for (const TensorSpec& input : c.inputs) {
      bytes += bytes_of(input);
    }
    return {8 * static_cast<double>(norm.x.numel()), bytes};
  }

  Features features(const Case& c) const final {
    const AddRmsNorm norm(c);
    return {scaled_log(norm.rows, 12), scaled_log(norm.columns, 10), scaled_log(norm.width, 2)};
  }

  std::vector<Probe> probes(const Case& /*c*/) const final { return normalization::probes(); }

  std::vector<Axis> axes(const Case& c) const final {
    const AddRmsNorm norm(c);
    // The weight's gradient ties the rows together.
    if (norm.weight_grad.defined()) {
      return {};
    }
    Axis axis{norm.rows, std::vector(inputs_, 0), {0, 0, 0}};
    axis.input_dims[AddRmsNorm::kWeight] = Axis::kAbsent;
    return {axis};
  }

 private:
  virtual bool accepts_the_rest(const Case& c, const TensorSpec& x) const = 0;

  std::size_t inputs_;
};

class Forward final : public AddRmsNormOp {
 public:
  Forward() : AddRmsNormOp("add_rms_norm", AddRmsNorm::kAddend + 1, {"to"}) {}

  Outputs stock(const Call& call) const override {
    const at::Tensor& x = *call.inputs[AddRmsNorm::kX];
    const at::Tensor& weight = *call.inputs[AddRmsNorm::kWeight];
    const at::Tensor& addend = *call.inputs[AddRmsNorm::kAddend];
    const at::Tensor sum = addend.defined() ? (x + addend).to(x.scalar_type()) : at::Tensor();
    const at::Tensor wide = widened(addend.defined() ? sum : x);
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

class Backward final : public AddRmsNormOp {
 public:
  Backward()
      : AddRmsNormOp("add_rms_norm_backward", AddRmsNorm::kRstd + 1, {"to", "weight_grad"}) {}

  Outputs stock(const Call& call) const override {
    const auto in = [&](int input) -> const at::Tensor& { return *call.inputs[input]; };
    const at::Tensor& weight = in(AddRmsNorm::kWeight);
    const at::Tensor& rstd = in(AddRmsNorm::kRstd);
    const at::Tensor grad = widened(in(AddRmsNorm::kGrad));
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

const Op& add_rms_norm_op() {
  static const auto* const op = new Forward;
  return *op;
}

const Op& add_rms_norm_backward_op() {
  static const auto* const op = new Backward;
  return *op;
}

std::vector<const Op*> add_rms_norm_ops() {
  return {&add_rms_norm_op(), &add_rms_norm_backward_op()};
}

}  // namespace simmer
