#include "references/ops/layer_norm.h"

#include <ATen/ops/_fused_rms_norm.h>
#include <ATen/ops/_fused_rms_norm_backward.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>

#include <limits>
#include <numeric>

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

c10::IntArrayRef normalized_shape(const Call& call) {
  const at::Tensor& x = *call.inputs[LayerNorm::kX];
  return x.sizes().slice(x.dim() - call.attributes[LayerNorm::kDims]);
}

class LayerNormOp : public Op {
 public:
  LayerNormOp(std::string name, std::size_t inputs)
      : Op(std::move(name), {"dims", "mask"}), inputs_(inputs) {}

  bool accepts(const Case& c) const final {
    if (c.inputs.size() != inputs_ || !c.destinations.empty()) {
      return false;
    }
    const TensorSpec& x = c.inputs[LayerNorm::kX];
    const std::int64_t dims = c.attributes[LayerNorm::kDims];
    if (!is_float(x.dtype) || !x.is_contiguous() || dims < 1 || dims >= x.dim()) {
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

  std::vector<Probe> probes(const Case& /*c*/) const final { return normalization::probes(); }

  std::vector<Axis> axes(const Case& c) const final {
    const LayerNorm norm(c);
    std::vector<Axis> axes;
    // The parameters' gradients tie the rows together.
    for (int dim = 0; dim < leading_dims(c) && norm.mask <= kOfInput; ++dim) {
      Axis axis{norm.x.sizes[dim], std::vector(inputs_, dim),
                std::vector(norm.centred ? 3 : 2, dim)};
      axis.input_dims[LayerNorm::kWeight] = axis.input_dims[LayerNorm::kBias] = Axis::kAbsent;
      axes.push_back(std::move(axis));
    }
    return axes;
  }

 private:
  virtual bool accepts_the_rest(const Case& c, const LayerNorm& norm) const = 0;

  std::size_t inputs_;
};

class Forward final : public LayerNormOp {
 public:
  Forward(std::string name, bool centred)
      : LayerNormOp(std::move(name), LayerNorm::kBias + 1), centred_(centred) {}

  Outputs stock(const Call& call) const override {
    const at::Tensor& x = *call.inputs[LayerNorm::kX];
    const at::Tensor& weight = *call.inputs[LayerNorm::kWeight];
    const c10::IntArrayRef shape = normalized_shape(call);
    const double eps = call.scalars[0];
    return centred_ ? outputs_of(at::native_layer_norm(x, shape, weight,
                                                       *call.inputs[LayerNorm::kBias], eps))
                    : outputs_of(at::_fused_rms_norm(x, shape, weight, eps));
  }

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
                operands.scalars[0], centred_);
    if (centred_) {
      return {result.output, result.mean, result.rstd};
    }
    return {result.output, result.rstd};
  }

 private:
  bool accepts_the_rest(const Case& /*c*/, const LayerNorm& norm) const override {
    return norm.mask == 0;
  }

  bool centred_;
};

class Backward final : public LayerNormOp {
 public:
  Backward(std::string name, bool centred)
      : LayerNormOp(std::move(name), LayerNorm::kRstd + 1), centred_(centred) {}

  Outputs stock(const Call& call) const override {
    const auto in = [&](int input) -> const at::Tensor& { return *call.inputs[input]; };
    const auto wants = [&](Gradient of) { return (call.attributes[LayerNorm::kMask] & of) != 0; };
    if (centred_) {
      return outputs_of(at::native_layer_norm_backward(
          in(LayerNorm::kGrad), in(LayerNorm::kX), normalized_shape(call), in(LayerNorm::kMean),
          in(LayerNorm::kRstd), in(LayerNorm::kWeight), in(LayerNorm::kBias),
          {wants(kOfInput), wants(kOfWeight), wants(kOfBias)}));
    }
    return outputs_of(at::_fused_rms_norm_backward(
        in(LayerNorm::kGrad), in(LayerNorm::kX), normalized_shape(call), in(LayerNorm::kRstd),
        in(LayerNorm::kWeight), {wants(kOfInput), wants(kOfWeight)}));
  }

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
    if (centred_) {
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
           (centred_ ? is_statistic(mean) : !mean.defined());
  }

  bool centred_;
};

TensorSpec statistic_of(const Case& c) {
  c10::DimVector sizes = c.inputs[LayerNorm::kX].sizes;
  std::fill(sizes.begin() + leading_dims(c), sizes.end(), 1);
  return TensorSpec::contiguous(at::kFloat, sizes);
}

}  // namespace

LayerNorm::LayerNorm(const Case& c)
    : backward(c.inputs.size() > kGrad),
      centred(c.op == &layer_norm_op() || c.op == &layer_norm_backward_op()),
      mask(c.attributes[kMask]),
      x(TensorSpec::contiguous(c.inputs[kX].dtype, c.inputs[kX].sizes)),
      parameter(TensorSpec::contiguous(x.dtype, c10::IntArrayRef(x.sizes).slice(leading_dims(c)))),
      statistic(statistic_of(c)),
      rows(statistic.numel()),
      columns(parameter.numel()),
      width(pack_width(columns, {&c.inputs[kX], &c.inputs[kWeight],
                                 backward ? &c.inputs[kGrad] : &c.inputs[kBias]})) {}

[[gnu::hot]] const Op& layer_norm_op() {
  static const auto* const op = new Forward("layer_norm", true);
  return *op;
}

[[gnu::hot]] const Op& layer_norm_backward_op() {
  static const auto* const op = new Backward("layer_norm_backward", true);
  return *op;
}

[[gnu::hot]] const Op& rms_norm_op() {
  static const auto* const op = new Forward("rms_norm", false);
  return *op;
}

[[gnu::hot]] const Op& rms_norm_backward_op() {
  static const auto* const op = new Backward("rms_norm_backward", false);
  return *op;
}

std::vector<const Op*> layer_norm_ops() {
  return {&layer_norm_op(), &layer_norm_backward_op(), &rms_norm_op(), &rms_norm_backward_op()};
}

}  // namespace simmer
