#include "references/ops/group_norm.h"

#include <ATen/ops/native_group_norm.h>
#include <ATen/ops/native_group_norm_backward.h>

#include <array>
#include <bit>
#include <limits>

#include "references/support/normalization.h"

namespace simmer {
namespace {

using namespace normalization;

// Of data seen as [batch, groups, channels of a group, plane].
constexpr std::array<std::int64_t, 2> kGroupDims{2, 3};
constexpr std::array<std::int64_t, 2> kChannelDims{0, 3};

/// The batch may have been cut.
at::Tensor grouped(const at::Tensor& data, const GroupNorm& norm) {
  return data.reshape({data.size(0), -1, norm.group_channels, norm.plane});
}

at::Tensor grouped_parameter(const at::Tensor& vector, const GroupNorm& norm) {
  return vector.defined() ? vector.reshape({-1, norm.group_channels, 1}) : vector;
}

class GroupNormOp : public Op {
 public:
  GroupNormOp(std::string name, std::size_t inputs)
      : Op(std::move(name), {"groups", "mask"}), inputs_(inputs) {}

  bool accepts(const Case& c) const final {
    if (c.inputs.size() != inputs_ || !c.destinations.empty()) {
      return false;
    }
    const TensorSpec& x = c.inputs[GroupNorm::kX];
    const std::int64_t groups = c.attributes[GroupNorm::kGroups];
    return is_float(x.dtype) && x.dim() >= 3 && x.is_contiguous() && groups > 0 &&
           x.sizes[1] % groups == 0 &&
           is_absent_or_dense(c.inputs[GroupNorm::kWeight], x.dtype, {x.sizes[1]}) &&
           accepts_the_rest(c, GroupNorm(c));
  }

  std::string class_of(const Case& c) const final {
    const GroupNorm norm(c);
    return c10::str(dtype_name(norm.x.dtype), " width", norm.width, " size",
                    std::bit_width(static_cast<std::uint64_t>(norm.plane)),
                    c.inputs[GroupNorm::kWeight].defined() ? " weight" : "",
                    !norm.backward && c.inputs[GroupNorm::kBias].defined() ? " bias" : "", " mask",
                    norm.mask,
                    norm.x.numel() > std::numeric_limits<std::int32_t>::max() ? " huge" : "");
  }

  Work work(const Case& c) const final {
    const GroupNorm norm(c);
    return work_of(norm.x, norm.mask);
  }

  Features features(const Case& c) const final {
    const GroupNorm norm(c);
    return {scaled_log(norm.batch * norm.channels, 12), scaled_log(norm.plane, 10),
            scaled_log(norm.group_channels, 3), scaled_log(norm.width, 2)};
  }

  std::vector<Probe> probes(const Case& /*c*/) const final { return normalization::probes(); }

  std::vector<Axis> axes(const Case& c) const final {
    const GroupNorm norm(c);
    if (norm.mask > kOfInput) {
      return {};  // the parameters' gradients tie the samples together
    }
    Axis batch{norm.batch, std::vector(inputs_, 0), {0, 0, 0}};
    batch.input_dims[GroupNorm::kWeight] = Axis::kAbsent;
    if (!norm.backward) {
      batch.input_dims[GroupNorm::kBias] = Axis::kAbsent;
    }
    return {batch};
  }

 private:
  virtual bool accepts_the_rest(const Case& c, const GroupNorm& norm) const = 0;

  std::size_t inputs_;
};

class Forward final : public GroupNormOp {
 public:
  Forward() : GroupNormOp("group_norm", GroupNorm::kBias + 1) {}

  Outputs stock(const Call& call) const override {
    const at::Tensor& x = *call.inputs[GroupNorm::kX];
    return outputs_of(at::native_group_norm(
        x, *call.inputs[GroupNorm::kWeight], *call.inputs[GroupNorm::kBias], x.size(0), x.size(1),
        x.numel() / x.size(0) / x.size(1), call.attributes[GroupNorm::kGroups], call.scalars[0]));
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    fill_input(grouped(operands.inputs[GroupNorm::kX], GroupNorm(c)), kGroupDims, probe, random);
    fill_parameter(operands.inputs[GroupNorm::kWeight], random);
    fill_parameter(operands.inputs[GroupNorm::kBias], random);
    operands.scalars = {1e-3};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const GroupNorm norm(c);
    const auto& in = operands.inputs;
    const at::Tensor& x = in[GroupNorm::kX];
    const Normalized result = forward(
        grouped(x, norm), grouped_parameter(in[GroupNorm::kWeight], norm),
        grouped_parameter(in[GroupNorm::kBias], norm), kGroupDims, operands.scalars[0], true);
    return {reshaped(result.output, x.sizes()), reshaped(result.mean, {x.size(0), -1}),
            reshaped(result.rstd, {x.size(0), -1})};
  }

 private:
  bool accepts_the_rest(const Case& c, const GroupNorm& norm) const override {
    return norm.mask == 0 &&
           is_absent_or_dense(c.inputs[GroupNorm::kBias], norm.x.dtype, norm.parameter.sizes);
  }
};

class Backward final : public GroupNormOp {
 public:
  Backward() : GroupNormOp("group_norm_backward", GroupNorm::kRstd + 1) {}

  Outputs stock(const Call& call) const override {
    const auto in = [&](int input) -> const at::Tensor& { return *call.inputs[input]; };
    const auto wants = [&](Gradient of) { return (call.attributes[GroupNorm::kMask] & of) != 0; };
    const at::Tensor& x = in(GroupNorm::kX);
    return outputs_of(at::native_group_norm_backward(
        in(GroupNorm::kGrad), x, in(GroupNorm::kMean), in(GroupNorm::kRstd), in(GroupNorm::kWeight),
        x.size(0), x.size(1), x.numel() / x.size(0) / x.size(1),
        call.attributes[GroupNorm::kGroups], {true, wants(kOfWeight), wants(kOfBias)}));
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const auto& in = operands.inputs;
    fill_backward(grouped(in[GroupNorm::kGrad], GroupNorm(c)), in[GroupNorm::kX],
                  in[GroupNorm::kMean], in[GroupNorm::kRstd], kGroupDims, probe, random);
    fill_parameter(in[GroupNorm::kWeight], random);
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const GroupNorm norm(c);
    const auto& in = operands.inputs;
    const auto statistic = [&](int input) { return in[input].unsqueeze(-1).unsqueeze(-1); };
    const Gradients of =
        backward(grouped(in[GroupNorm::kGrad], norm), grouped(in[GroupNorm::kX], norm),
                 statistic(GroupNorm::kMean), statistic(GroupNorm::kRstd),
                 grouped_parameter(in[GroupNorm::kWeight], norm), kGroupDims, kChannelDims);
    return {reshaped(of.input, in[GroupNorm::kX].sizes()), reshaped(of.weight, {-1}),
            reshaped(of.bias, {-1})};
  }

 private:
  bool accepts_the_rest(const Case& c, const GroupNorm& norm) const override {
    const std::int64_t optional = c.inputs[GroupNorm::kWeight].defined() ? kOfWeight | kOfBias : 0;
    return (norm.mask & ~optional) == kOfInput &&
           is_dense(c.inputs[GroupNorm::kGrad], norm.x.dtype, norm.x.sizes) &&
           is_dense(c.inputs[GroupNorm::kMean], norm.x.dtype, norm.statistic.sizes) &&
           is_dense(c.inputs[GroupNorm::kRstd], norm.x.dtype, norm.statistic.sizes);
  }
};

}  // namespace

GroupNorm::GroupNorm(const Case& c)
    : backward(c.op == &group_norm_backward_op()),
      mask(c.attributes[kMask]),
      x(TensorSpec::contiguous(c.inputs[kX].dtype, c.inputs[kX].sizes)),
      parameter_dtype(x.dtype),
      batch(x.sizes[0]),
      channels(x.sizes[1]),
      plane(x.numel() / batch / channels),
      group_channels(channels / c.attributes[kGroups]),
      parameter(TensorSpec::contiguous(x.dtype, {channels})),
      statistic(TensorSpec::contiguous(x.dtype, {batch, c.attributes[kGroups]})),
      width(pack_width(plane, {&c.inputs[kX], backward ? &c.inputs[kGrad] : &x})) {}

[[gnu::hot]] const Op& group_norm_op() {
  static const auto* const op = new Forward;
  return *op;
}

[[gnu::hot]] const Op& group_norm_backward_op() {
  static const auto* const op = new Backward;
  return *op;
}

std::vector<const Op*> group_norm_ops() { return {&group_norm_op(), &group_norm_backward_op()}; }

}  // namespace simmer
