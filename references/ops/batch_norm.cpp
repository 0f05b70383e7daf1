#include "references/ops/batch_norm.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "references/core/aten.h"
#include "references/support/normalization.h"

namespace simmer {
namespace {

using namespace normalization;

constexpr int kInputs = 5;
constexpr std::int64_t kAllGradients = kOfInput | kOfWeight | kOfBias;

bool has_channels_last(TensorSpec spec) {
  if (spec.dim() != 4 && spec.dim() != 5) {
    return false;
  }
  std::rotate(spec.sizes.begin() + 1, spec.sizes.begin() + 2, spec.sizes.end());
  std::rotate(spec.strides.begin() + 1, spec.strides.begin() + 2, spec.strides.end());
  return spec.is_contiguous();
}

bool is_huge(const TensorSpec& x) { return x.numel() >= std::numeric_limits<std::int32_t>::max(); }

/// All but the channels.
c10::DimVector reduced_dims(const at::Tensor& x) {
  c10::DimVector dims{0};
  for (std::int64_t dim = 2; dim < x.dim(); ++dim) {
    dims.push_back(dim);
  }
  return dims;
}

/// A vector over the channels, shaped to broadcast to `x`.
at::Tensor spread(const at::Tensor& vector, const at::Tensor& x) {
  c10::DimVector sizes(x.dim(), 1);
  sizes[1] = x.size(1);
  return vector.defined() ? vector.reshape(sizes) : vector;
}

class BatchNormOp : public Op {
 public:
  using Op::Op;

  /// An eps that is not positive is for stock to judge: its backends differ on it.
  bool admit(BoundCall& call) const final { return call.scalars[0] > 0; }

  bool accepts(const Case& c) const final {
    if (c.inputs.size() != kInputs) {
      return false;
    }
    const TensorSpec& x = c.inputs[BatchNorm::kX];
    if (!is_training_dtype(x.dtype) || x.dim() < 2 || x.numel() == x.sizes[1] ||
        (!x.is_contiguous() && !has_channels_last(x))) {
      return false;
    }
    const BatchNorm norm(c);
    const TensorSpec& weight = c.inputs[BatchNorm::kWeight];
    // What batch_norm itself would give to cuDNN.
    constexpr std::int64_t kLargestCudnnBatch = 880801;
    const bool suits_cudnn = weight.dtype == at::kFloat && x.dtype != at::kBFloat16 &&
                             x.dim() >= 3 && x.dim() <= 5 && x.sizes[0] <= kLargestCudnnBatch &&
                             !is_huge(x);
    return (norm.parameter_dtype == x.dtype || norm.parameter_dtype == at::kFloat) &&
           is_absent_or_dense(weight, norm.parameter_dtype, {norm.channels}) &&
           (!norm.cudnn || suits_cudnn) && accepts_the_rest(c, norm);
  }

  std::string class_of(const Case& c) const final {
    const BatchNorm norm(c);
    std::string text;
    for (const TensorSpec& input : c.inputs) {
      text += input.defined() ? dtype_name(input.dtype) : "none";
      text += ' ';
    }
    // The size of a channel decides over how many blocks it spreads, and whether it stays on chip.
    const auto size = std::bit_width(static_cast<std::uint64_t>(norm.channel_bytes()));
    return c10::str(text, norm.plane == 1 ? "last" : "planes", " width", norm.plane_width, "/",
                    norm.row_width, " size", size, is_huge(norm.x) ? " huge" : "", " mask",
                    norm.mask, norm.cudnn ? " cudnn" : "");
  }

  Work work(const Case& c) const final {
    const BatchNorm norm(c);
    return work_of(norm.x, norm.mask);
  }

  Features features(const Case& c) const final {
    const BatchNorm norm(c);
    return {scaled_log(norm.channels, 8), scaled_log(norm.plane, 8),
            scaled_log(norm.channel_bytes(), 18), scaled_log(norm.plane_width, 3),
            norm.cudnn ? 1.0F : 0.0F};
  }

 private:
  virtual bool accepts_the_rest(const Case& c, const BatchNorm& norm) const = 0;
};

class BatchNormForward final : public BatchNormOp {
 public:
  using BatchNormOp::BatchNormOp;

  void generate(const Case& /*c*/, int probe, Operands& operands,
                at::Generator& random) const override {
    const auto& in = operands.inputs;
    fill_input(in[BatchNorm::kX], reduced_dims(in[BatchNorm::kX]), probe, random);
    for (int i = BatchNorm::kWeight; i < kInputs; ++i) {
      fill_parameter(in[i], random);
    }
    operands.scalars = {1e-3, 0.25};
  }

  std::vector<Axis> axes(const Case& c) const override {
    const BatchNorm norm(c);
    Axis channels{norm.channels, {1, 0, 0, 0, 0}, {1, 0, 0}};
    if (norm.cudnn) {
      channels.result_dims.push_back(Axis::kAbsent);
    }
    channels.result_dims.insert(channels.result_dims.end(), c.destinations.size(), 0);
    return {channels};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const BatchNorm norm(c);
    const auto& in = operands.inputs;
    const at::Tensor& x = in[BatchNorm::kX];
    const Normalized result =
        forward(x, spread(in[BatchNorm::kWeight], x), spread(in[BatchNorm::kBias], x),
                reduced_dims(x), operands.scalars[0], true);
    std::vector<Truth> truths{result.output, reshaped(result.mean, {-1}),
                              reshaped(result.rstd, {-1})};
    if (norm.cudnn) {
      truths.emplace_back();
    }
    if (!c.destinations.empty()) {
      const double momentum = operands.scalars[1];
      const auto update = [&](const at::Tensor& running, const Truth& batch, double share) {
        const at::Tensor kept = running.mul(1 - momentum);
        const at::Tensor added = batch.value.flatten().mul(share);
        truths.push_back(
            {kept.add(added), kept.hypot(added).hypot_(batch.magnitude.flatten().mul(share))});
      };
      const auto count = static_cast<double>(norm.count());
      update(in[BatchNorm::kRunningMean], result.mean, momentum);
      update(in[BatchNorm::kRunningVariance], result.variance, momentum * count / (count - 1));
    }
    return truths;
  }

 private:
  bool accepts_the_rest(const Case& c, const BatchNorm& norm) const override {
    for (int i = BatchNorm::kBias; i < kInputs; ++i) {
      if (!is_absent_or_dense(c.inputs[i], norm.parameter_dtype, {norm.channels})) {
        return false;
      }
    }
    const bool tracks = c.inputs[BatchNorm::kRunningMean].defined();
    const bool updates = c.destinations.size() == 2 &&
                         c.destinations[0].alias == BatchNorm::kRunningMean &&
                         c.destinations[1].alias == BatchNorm::kRunningVariance;
    return norm.mask == 0 && tracks == c.inputs[BatchNorm::kRunningVariance].defined() &&
           (tracks ? updates : c.destinations.empty()) &&
           (!norm.cudnn || c.inputs[BatchNorm::kBias].defined());
  }
};

class BatchNormBackward final : public BatchNormOp {
 public:
  using BatchNormOp::BatchNormOp;

  void generate(const Case& /*c*/, int probe, Operands& operands,
                at::Generator& random) const override {
    const auto& in = operands.inputs;
    fill_backward(in[BatchNorm::kGrad], in[BatchNorm::kX], in[BatchNorm::kMean],
                  in[BatchNorm::kRstd], reduced_dims(in[BatchNorm::kX]), probe, random);
    fill_parameter(in[BatchNorm::kWeight], random);
    operands.scalars = {1e-3};
  }

  std::vector<Axis> axes(const Case& c) const override {
    return {{BatchNorm(c).channels, {1, 0, 1, 0, 0}, {1, 0, 0}}};
  }

  std::vector<Truth> reference(const Case& /*c*/, const Operands& operands) const override {
    const auto& in = operands.inputs;
    const at::Tensor& x = in[BatchNorm::kX];
    const c10::DimVector dims = reduced_dims(x);
    const Gradients of =
        backward(in[BatchNorm::kGrad], x, spread(in[BatchNorm::kMean], x),
                 spread(in[BatchNorm::kRstd], x), spread(in[BatchNorm::kWeight], x), dims, dims);
    return {of.input, reshaped(of.weight, {-1}), reshaped(of.bias, {-1})};
  }

 private:
  bool accepts_the_rest(const Case& c, const BatchNorm& norm) const override {
    const TensorSpec& grad = c.inputs[BatchNorm::kGrad];
    const bool is_like_x =
        grad.dtype == norm.x.dtype && grad.sizes == norm.x.sizes &&
        (norm.x.is_contiguous() ? grad.is_contiguous() : has_channels_last(grad));
    // On its other paths, stock returns tensors for gradients that were not asked for.
    const bool obeys_mask = !norm.cudnn && norm.plane > 1 && norm.channels > 1 && !is_huge(norm.x);
    return is_like_x && c.destinations.empty() &&
           is_dense(c.inputs[BatchNorm::kMean], at::kFloat, {norm.channels}) &&
           is_dense(c.inputs[BatchNorm::kRstd], at::kFloat, {norm.channels}) &&
           (norm.mask == kAllGradients ? c.inputs[BatchNorm::kWeight].defined()
                                       : norm.mask == kOfInput && obeys_mask);
  }
};

at::ScalarType parameter_dtype_of(const Case& c, bool backward) {
  for (int i = BatchNorm::kWeight; i <= (backward ? +BatchNorm::kWeight : kInputs - 1); ++i) {
    if (c.inputs[i].defined()) {
      return c.inputs[i].dtype;
    }
  }
  return at::kFloat;
}

/// A running statistic, which the forward op updates if it is there.
template <int kIndex>
struct Running : role::Input<kIndex> {
  static constexpr role::Writes kWrites = role::Writes::kPerhaps;

  static bool take(const auto& argument, BoundCall& call) {
    role::Input<kIndex>::take(argument, call);
    if (call.input(kIndex).defined()) {
      call.add_destination(call.input(kIndex));
    }
    return true;
  }
};

/// The backward op does not read them in training, but stock looks at their dtype.
struct UnreadRunning : role::Role {
  static bool take(const std::optional<at::Tensor>& running, BoundCall& call) {
    const at::Tensor& weight = call.input(BatchNorm::kWeight);
    return !running || !running->defined() || !weight.defined() ||
           running->dtype() == weight.dtype();
  }
  static at::Tensor give(const Call& /*call*/) { return {}; }
};

struct EmptyReserve : role::Role {
  static bool take(const at::Tensor& reserve, BoundCall& /*call*/) {
    return reserve.defined() && reserve.sym_numel() == 0;
  }
  static at::Tensor give(const Call& call) { return call.inputs[0]->new_empty({0}, at::kByte); }
};

const bool kHasBatchNorm = [] {
  using namespace role;
  using X = Input<BatchNorm::kX>;
  using Weight = Input<BatchNorm::kWeight>;
  using Bias = Input<BatchNorm::kBias>;
  using Means = Running<BatchNorm::kRunningMean>;
  using Variances = Running<BatchNorm::kRunningVariance>;
  using Grad = Input<BatchNorm::kGrad>;
  using Mean = Input<BatchNorm::kMean>;
  using Rstd = Input<BatchNorm::kRstd>;
  using Training = Only<true>;
  using Eps = Real<0>;
  using Momentum = Real<1>;
  const Implied native{{BatchNorm::kCudnn, 0}};
  const Declaration op{
      .name = "batch_norm",
      .inputs = kInputs,
      .attributes = {"cudnn", "mask"},
      .overloads =
          {hook<aten::native_batch_norm, X, Weight, Bias, Means, Variances, Training, Momentum,
                Eps>(native),
           hook<aten::cudnn_batch_norm, X, Weight, Bias, Means, Variances, Training, Momentum, Eps>(
               {{BatchNorm::kCudnn, 1}}),
           hook<aten::_native_batch_norm_legit, X, Weight, Bias, Means, Variances, Training,
                Momentum, Eps>(native),
           hook<aten::_native_batch_norm_legit_no_stats, X, Weight, Bias, Training, Momentum, Eps>(
               native)},
      .fewest_elements = normalization::kFewestElements,
      .on_cpu = true,
      .probes = normalization::probes(),
      .typical = "[m,k,n] f32[k] f32[k] f32[k] f32[k] -> #3 #4",
      .example = "[m,k,n] [k] [k] none none true 0.1 1e-5",
      .opinfo = {"native_batch_norm", "_native_batch_norm_legit", "nn.functional.instance_norm",
                 "nn.functional.batch_norm", "nn.functional.batch_norm.without_cudnn"}};
  declare<BatchNormForward>(op);
  declare<BatchNormBackward>(op.backward(
      kInputs,
      {hook<aten::native_batch_norm_backward, Grad, X, Weight, UnreadRunning, UnreadRunning, Mean,
            Rstd, Training, Eps, Mask<BatchNorm::kMask, 3>>(native),
       hook<aten::cudnn_batch_norm_backward, X, Grad, Weight, UnreadRunning, UnreadRunning, Mean,
            Rstd, Eps, EmptyReserve>({{BatchNorm::kCudnn, 1}, {BatchNorm::kMask, kAllGradients}})},
      "[m,k,n] f32[k] [m,k,n] f32[k] f32[k] mask=7"));
  return true;
}();

}  // namespace

BatchNorm::BatchNorm(const Case& c)
    : backward(c.op->name() == "batch_norm_backward"),
      cudnn(c.attributes[kCudnn] != 0),
      mask(c.attributes[kMask]),
      x(c.inputs[kX]),
      parameter_dtype(parameter_dtype_of(c, backward)),
      channels(x.sizes[1]),
      plane(x.is_contiguous() ? x.numel() / x.sizes[0] / channels : 1),
      outer(x.numel() / channels / plane),
      plane_width(pack_width(plane, {&x, backward ? &c.inputs[kGrad] : &x})),
      row_width(pack_width(channels * plane, {&x, backward ? &c.inputs[kGrad] : &x})) {}

}  // namespace simmer
