#include "references/ops/layer_norm.h"

#include <limits>
#include <numeric>

#include "references/core/aten.h"
#include "references/support/normalization.h"

namespace simmer {
namespace {

using namespace normalization;

c10::DimVector range(std::int64_t first, std::int64_t end) {
  c10::DimVector dims(end - first);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

int leading_dims(const Case& c) {
  return c.inputs[LayerNorm::kX].dim() - static_cast<int>(c.attributes[LayerNorm::kDims]);
}

c10::DimVector normalized_dims(const Case& c) {
  return range(leading_dims(c), c.inputs[LayerNorm::kX].dim());
}

class LayerNormOp : public Op {
 public:
  using Op::Op;

  bool accepts(const Case& c) const final {
    if (!is_functional(c)) {
      return false;
    }
    const TensorSpec& x = c.inputs[LayerNorm::kX];
    const std::int64_t dims = c.attributes[LayerNorm::kDims];
    if (!is_training_dtype(x.dtype) || !x.is_contiguous() || dims < 1 || dims >= x.dim()) {
      return false;
    }
    const LayerNorm norm(c);
    const TensorSpec& bias = c.inputs[LayerNorm::kBias];
    // On the CPU, stock keeps 16-bit statistics for 16-bit data, and has no fused RMS norm.
    return (c.device.is_cuda() || (x.dtype == at::kFloat && norm.centred)) &&
           is_absent_or_dense(c.inputs[LayerNorm::kWeight], x.dtype, norm.parameter.sizes) &&
           is_absent_or_dense(bias, x.dtype, norm.parameter.sizes) &&
           (norm.centred || !bias.defined()) && accepts_the_rest(c, norm);
  }

  std::string class_of(const Case& c) const final {
    const LayerNorm norm(c);
    return c10::str(dtype_name(norm.x.dtype), " columns", norm.columns, " width", norm.width,
                    c.inputs[LayerNorm::kWeight].defined() ? " weight" : "",
                    c.inputs[LayerNorm::kBias].defined() ? " bias" : "", " mask", norm.mask,
                    norm.x.numel() > std::numeric_limits<std::int32_t>::max() ? " huge" : "");
  }

  Work work(const Case& c) const final {
    const LayerNorm norm(c);
    return work_of(norm.x, norm.mask);
  }

  Features features(const Case& c) const final {
    const LayerNorm norm(c);
    return {scaled_log(norm.rows, 12), scaled_log(norm.columns, 10), scaled_log(norm.width, 2)};
  }

  std::vector<Axis> axes(const Case& c) const final {
    const LayerNorm norm(c);
    std::vector<Axis> axes;
    // The parameters' gradients tie the rows together.
    for (int dim = 0; dim < leading_dims(c) && norm.mask <= kOfInput; ++dim) {
      Axis axis{norm.x.sizes[dim], std::vector(c.inputs.size(), dim),
                std::vector(norm.centred ? 3 : 2, dim)};
      axis.input_dims[LayerNorm::kWeight] = axis.input_dims[LayerNorm::kBias] = Axis::kAbsent;
      axes.push_back(std::move(axis));
    }
    return axes;
  }

 private:
  virtual bool accepts_the_rest(const Case& c, const LayerNorm& norm) const = 0;
};

class LayerNormForward final : public LayerNormOp {
 public:
  using LayerNormOp::LayerNormOp;

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    fill_input(operands.inputs[LayerNorm::kX], normalized_dims(c), probe, random);
    fill_parameter(operands.inputs[LayerNorm::kWeight], random);
    fill_parameter(operands.inputs[LayerNorm::kBias], random);
    operands.scalars = {1e-3};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const auto& in = operands.inputs;
    const Normalized result =
        forward(in[LayerNorm::kX], in[LayerNorm::kWeight], in[LayerNorm::kBias], normalized_dims(c),
                operands.scalars[0], LayerNorm(c).centred);
    if (LayerNorm(c).centred) {
      return {result.output, result.mean, result.rstd};
    }
    return {result.output, result.rstd};
  }

 private:
  bool accepts_the_rest(const Case& /*c*/, const LayerNorm& norm) const override {
    return norm.mask == 0;
  }
};

class LayerNormBackward final : public LayerNormOp {
 public:
  using LayerNormOp::LayerNormOp;

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const auto& in = operands.inputs;
    fill_backward(in[LayerNorm::kGrad], in[LayerNorm::kX], in[LayerNorm::kMean],
                  in[LayerNorm::kRstd], normalized_dims(c), probe, random);
    fill_parameter(in[LayerNorm::kWeight], random);
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const auto& in = operands.inputs;
    const Gradients of = backward(in[LayerNorm::kGrad], in[LayerNorm::kX], in[LayerNorm::kMean],
                                  in[LayerNorm::kRstd], in[LayerNorm::kWeight], normalized_dims(c),
                                  range(0, leading_dims(c)));
    const c10::DimVector sizes = LayerNorm(c).parameter.sizes;
    std::vector<Truth> truths{of.input, reshaped(of.weight, sizes)};
    if (LayerNorm(c).centred) {
      truths.push_back(reshaped(of.bias, sizes));
    }
    return truths;
  }

 private:
  bool accepts_the_rest(const Case& c, const LayerNorm& norm) const override {
    const auto is_statistic = [&](const TensorSpec& spec) {
      return is_dense(spec, at::kFloat, norm.statistic.sizes);
    };
    std::int64_t possible = kOfInput;
    if (c.inputs[LayerNorm::kWeight].defined()) {
      possible |= kOfWeight | (c.inputs[LayerNorm::kBias].defined() ? kOfBias : 0);
    }
    const TensorSpec& mean = c.inputs[LayerNorm::kMean];
    return norm.mask != 0 && (norm.mask & ~possible) == 0 &&
           is_dense(c.inputs[LayerNorm::kGrad], norm.x.dtype, norm.x.sizes) &&
           is_statistic(c.inputs[LayerNorm::kRstd]) &&
           (norm.centred ? is_statistic(mean) : !mean.defined());
  }
};

TensorSpec statistic_of(const Case& c) {
  c10::DimVector sizes = c.inputs[LayerNorm::kX].sizes;
  std::fill(sizes.begin() + leading_dims(c), sizes.end(), 1);
  return TensorSpec::contiguous(at::kFloat, sizes);
}

/// The trailing sizes of x, as their number.
struct NormalizedShape : role::Role {
  static bool take(const auto& argument, BoundCall& call) {
    const auto shape = role::integers_of(argument);
    const at::Tensor& x = call.input(LayerNorm::kX);
    call.attributes[LayerNorm::kDims] = std::ssize(argument);
    return shape && std::ssize(*shape) <= x.dim() &&
           x.sizes().slice(x.dim() - shape->size()).equals(*shape);
  }
  static c10::IntArrayRef give(const Call& call) {
    const at::Tensor& x = *call.inputs[LayerNorm::kX];
    return x.sizes().slice(x.dim() - call.attributes[LayerNorm::kDims]);
  }
};

/// Stock's default is the accumulator's epsilon, whatever the dtype of the data.
struct Epsilon : role::Real<0> {
  static bool take(std::optional<double> eps, BoundCall& call) {
    return Real::take(eps.value_or(std::numeric_limits<float>::epsilon()), call);
  }
};

const bool kHasLayerNorms = [] {
  using namespace role;
  using X = DenseInput<LayerNorm::kX>;
  using Grad = DenseInput<LayerNorm::kGrad>;
  using Weight = Input<LayerNorm::kWeight>;
  using Bias = Input<LayerNorm::kBias>;
  using Mean = Input<LayerNorm::kMean>;
  using Rstd = Input<LayerNorm::kRstd>;
  Declaration op{
      .name = "layer_norm",
      .inputs = 3,
      .attributes = {"dims", "mask"},
      .overloads = {hook<aten::native_layer_norm, X, NormalizedShape, Weight, Bias, Real<0>>()},
      .fewest_elements = normalization::kFewestElements,
      .on_cpu = true,
      .probes = normalization::probes(),
      .typical = "[m,n] [n] [n] dims=1",
      .example = "[m,n] (n) [n] [n] 1e-5",
      .opinfo = {"native_layer_norm", "nn.functional.layer_norm"}};
  declare<LayerNormForward>(op);
  declare<LayerNormBackward>(
      op.backward(6,
                  {hook<aten::native_layer_norm_backward, Grad, X, NormalizedShape, Mean, Rstd,
                        Weight, Bias, Mask<LayerNorm::kMask, 3>>()},
                  "[m,n] [n] [n] [m,n] f32[m,1] f32[m,1] dims=1 mask=7"));

  op.name = "rms_norm";
  op.overloads = {hook<aten::_fused_rms_norm, X, NormalizedShape, Weight, Epsilon>()};
  op.typical = "[m,n] [n] none dims=1";
  op.example = "[m,n] (n) [n] 1e-5";
  op.opinfo = {"nn.functional.rms_norm"};
  declare<LayerNormForward>(op);
  declare<LayerNormBackward>(
      op.backward(6,
                  {hook<aten::_fused_rms_norm_backward, Grad, X, NormalizedShape, Rstd, Weight,
                        Mask<LayerNorm::kMask, 2>>()},
                  "[m,n] [n] none [m,n] none f32[m,1] dims=1 mask=3"));
  return true;
}();

}  // namespace

LayerNorm::LayerNorm(const Case& c)
    : backward(c.inputs.size() > kGrad),
      centred(c.op->name().starts_with("layer_norm")),
      mask(c.attributes[kMask]),
      x(TensorSpec::contiguous(c.inputs[kX].dtype, c.inputs[kX].sizes)),
      parameter(TensorSpec::contiguous(x.dtype, c10::IntArrayRef(x.sizes).slice(leading_dims(c)))),
      statistic(statistic_of(c)),
      rows(statistic.numel()),
      columns(parameter.numel()),
      width(pack_width(columns, {&c.inputs[kX], &c.inputs[kWeight],
                                 backward ? &c.inputs[kGrad] : &c.inputs[kBias]})) {}

}  // namespace simmer
