#include "references/ops/group_norm.h"

#include <array>
#include <bit>
#include <limits>

#include "references/core/aten.h"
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
  using Op::Op;

  bool accepts(const Case& c) const final {
    if (!is_functional(c)) {
      return false;
    }
    const TensorSpec& x = c.inputs[GroupNorm::kX];
    const std::int64_t groups = c.attributes[GroupNorm::kGroups];
    return is_training_dtype(x.dtype) && x.dim() >= 3 && x.is_contiguous() && groups > 0 &&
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

  std::vector<Axis> axes(const Case& c) const final {
    const GroupNorm norm(c);
    if (norm.mask > kOfInput) {
      return {};  // the parameters' gradients tie the samples together
    }
    Axis batch{norm.batch, std::vector(c.inputs.size(), 0), {0, 0, 0}};
    batch.input_dims[GroupNorm::kWeight] = Axis::kAbsent;
    if (!norm.backward) {
      batch.input_dims[GroupNorm::kBias] = Axis::kAbsent;
    }
    return {batch};
  }

 private:
  virtual bool accepts_the_rest(const Case& c, const GroupNorm& norm) const = 0;
};

class GroupNormForward final : public GroupNormOp {
 public:
  using GroupNormOp::GroupNormOp;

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

class GroupNormBackward final : public GroupNormOp {
 public:
  using GroupNormOp::GroupNormOp;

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

/// The batch, the channels or the plane of x. Stock takes them beside the data, and trusts them
/// more.
template <int kDim>
struct GroupNormExtent : role::Role {
  static std::int64_t of(const at::Tensor& x) {
    return kDim < 2 ? x.size(kDim) : c10::multiply_integers(x.sizes().slice(2));
  }
  static bool take(const c10::SymInt& extent, BoundCall& call) {
    const at::Tensor& x = call.input(GroupNorm::kX);
    return x.dim() >= 2 && extent.maybe_as_int() == of(x);
  }
  static std::int64_t give(const Call& call) { return of(*call.inputs[GroupNorm::kX]); }
};

const bool kHasGroupNorm = [] {
  using namespace role;
  using X = Input<GroupNorm::kX>;
  using Weight = Input<GroupNorm::kWeight>;
  using Batch = GroupNormExtent<0>;
  using Channels = GroupNormExtent<1>;
  using Plane = GroupNormExtent<2>;
  using Groups = Integer<GroupNorm::kGroups>;
  const Declaration op{
      .name = "group_norm",
      .inputs = 3,
      .attributes = {"groups", "mask"},
      .overloads = {hook<aten::native_group_norm, X, Weight, Input<GroupNorm::kBias>, Batch,
                         Channels, Plane, Groups, Real<0>>()},
      .fewest_elements = normalization::kFewestElements,
      .on_cpu = true,
      .probes = normalization::probes(),
      .typical = "[m,8,n] [8] [8] groups=4",
      .entry = "aten::group_norm",
      .example = "[m,8,n] 4 [8] [8]",
      .opinfo = {"nn.functional.group_norm"}};
  declare<GroupNormForward>(op);
  declare<GroupNormBackward>(
      op.backward(5,
                  {hook<aten::native_group_norm_backward, Input<GroupNorm::kGrad>, X,
                        Input<GroupNorm::kMean>, Input<GroupNorm::kRstd>, Weight, Batch, Channels,
                        Plane, Groups, Mask<GroupNorm::kMask, 3>>()},
                  "[m,8,n] [8] [m,8,n] [m,4] [m,4] groups=4 mask=7"));
  return true;
}();

}  // namespace

GroupNorm::GroupNorm(const Case& c)
    : backward(c.inputs.size() > kMean),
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

}  // namespace simmer
