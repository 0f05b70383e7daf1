#include "references/ops/pooling.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/avg_pool2d_backward_meta.h>
#include <ATen/ops/max_pool2d_with_indices.h>
#include <ATen/ops/max_pool2d_with_indices_backward_meta.h>
#include <ATen/ops/max_pool2d_with_indices_meta.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "references/core/aten.h"
#include "references/support/mapping.h"
#include "references/support/meta_query.h"

namespace simmer {
namespace {

using at::Tensor;

/// Kernels unroll over the windows that cover an element.
constexpr std::int64_t kLargestWindow = 8;
constexpr std::int64_t kNoDilation = 1;

at::IntArrayRef pair_of(std::span<const std::int64_t> attributes, Pooling::Attribute first) {
  return {&attributes[first], 2};
}

at::MemoryFormat format_of(const Case& c) {
  return stand_in(c.inputs[Pooling::kX]).suggest_memory_format();
}

TensorSpec result_of(const Case& c) {
  const Tensor gradient = stand_in(c.inputs[Pooling::kGradient]);
  const Tensor x = stand_in(c.inputs[Pooling::kX]);
  const auto& a = c.attributes;
  if (c.inputs.size() > Pooling::kIndices) {
    MetaQuery<at::meta::structured_max_pool2d_with_indices_backward> query;
    query.meta(gradient, x, pair_of(a, Pooling::kSize), pair_of(a, Pooling::kStride),
               pair_of(a, Pooling::kPad), kNoDilation, a[Pooling::kCeil] != 0,
               stand_in(c.inputs[Pooling::kIndices]));
    return query.result();
  }
  MetaQuery<at::meta::structured_avg_pool2d_backward> query;
  query.meta(gradient, x, pair_of(a, Pooling::kSize), pair_of(a, Pooling::kStride),
             pair_of(a, Pooling::kPad), a[Pooling::kCeil] != 0, a[Pooling::kCountsPad] != 0,
             std::nullopt);
  return query.result();
}

/// Each window's gradient, shared equally among its elements.
Tensor averaged_back(const Tensor& gradient, const Tensor& x, std::span<const std::int64_t> a) {
  Tensor result = gradient;
  // A window's area is a product, so the two directions can be taken in turn.
  for (const int side : {0, 1}) {
    const std::int64_t extent = x.size(2 + side);
    const std::int64_t counted_pad = a[Pooling::kCountsPad] != 0 ? a[Pooling::kPad + side] : 0;
    const Tensor begins = at::arange(gradient.size(2 + side), gradient.options())
                              .mul(a[Pooling::kStride + side])
                              .sub(a[Pooling::kPad + side])
                              .unsqueeze(1);
    const Tensor ends = begins.add(a[Pooling::kSize + side]);
    const Tensor lengths = ends.clamp_max(extent + counted_pad).sub(begins.clamp_min(-counted_pad));
    const Tensor positions = at::arange(extent, gradient.options());
    result = result.mT().matmul(positions.ge(begins).logical_and(positions.lt(ends)).div(lengths));
  }
  return result;
}

Features features_of(const Case& c, int widest, bool is_channels_last, bool is_max) {
  const auto& a = c.attributes;
  const auto overlap = static_cast<float>(a[Pooling::kSize] * a[Pooling::kSize + 1]) /
                       static_cast<float>(a[Pooling::kStride] * a[Pooling::kStride + 1]);
  return {std::log2(overlap) / 2, std::log2(static_cast<float>(widest)) - 2,
          is_channels_last ? 1.0F : 0.0F, is_max ? 1.0F : 0.0F};
}

class PoolingGradient final : public Op {
 public:
  using Op::Op;

  bool accepts(const Case& c) const override {
    const auto is_small = [](std::int64_t value) { return value <= kLargestWindow; };
    const auto is_batch = [](const TensorSpec& input) { return input.dim() == 4; };
    if (!is_functional(c) || !std::ranges::all_of(c.attributes, is_small) ||
        !std::ranges::all_of(c.inputs, is_batch)) {
      return false;
    }
    const TensorSpec& gradient = c.inputs[Pooling::kGradient];
    const TensorSpec& x = c.inputs[Pooling::kX];
    const auto is_dense = [&](const TensorSpec& input) {
      // Stock counts in 32 bits.
      return input.numel() <= std::numeric_limits<std::int32_t>::max() &&
             input.sizes[0] == x.sizes[0] && stand_in(input).is_contiguous(format_of(c));
    };
    if (!is_training_dtype(x.dtype) || gradient.dtype != x.dtype ||
        (is_max() && c.inputs[Pooling::kIndices].dtype != at::kLong) ||
        !std::ranges::all_of(c.inputs, is_dense)) {
      return false;
    }
    // Here stock's GPU kernel leaves the padding out of its offsets, and so departs from the
    // definition.
    if (!is_max() && format_of(c) == at::MemoryFormat::ChannelsLast &&
        (c.attributes[Pooling::kPad] != 0 || c.attributes[Pooling::kPad + 1] != 0)) {
      return false;
    }
    try {
      return result_of(c).defined();
    } catch (const c10::Error&) {
      return false;
    }
  }

  std::string class_of(const Case& c) const override {
    const Pooling pooling(c);
    return c10::str(dtype_name(pooling.result.dtype),
                    pooling.is_channels_last ? " nhwc/" : " nchw/", pooling.widest, " ",
                    c10::Join(",", c.attributes));
  }

  Work work(const Case& c) const override {
    const TensorSpec& x = c.inputs[Pooling::kX];
    const std::int64_t window_bytes = x.element_size() + (is_max() ? sizeof(std::int64_t) : 0);
    const std::int64_t bytes =
        (x.numel() * x.element_size()) + (c.inputs[Pooling::kGradient].numel() * window_bytes);
    return {.flops = static_cast<double>(x.numel()), .bytes = static_cast<double>(bytes)};
  }

  Features features(const Case& c) const override {
    const Pooling pooling(c);
    return features_of(c, pooling.widest, pooling.is_channels_last, is_max());
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const Tensor gradient = operands.inputs[Pooling::kGradient].normal_(0, 1, random);
    if (probe != 0) {
      gradient.masked_fill_(gradient.gt(2), std::numeric_limits<double>::infinity())
          .masked_fill_(gradient.lt(-2.5), std::numeric_limits<double>::quiet_NaN())
          .masked_fill_(gradient.lt(-0.5), -0.0);
    }
    if (is_max()) {
      const auto& a = c.attributes;
      operands.inputs[Pooling::kIndices].copy_(std::get<1>(at::max_pool2d_with_indices(
          operands.inputs[Pooling::kX].normal_(0, 1, random), pair_of(a, Pooling::kSize),
          pair_of(a, Pooling::kStride), pair_of(a, Pooling::kPad), kNoDilation,
          a[Pooling::kCeil] != 0)));
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    const auto axis = [&](int dim) {
      return Axis{c.inputs[Pooling::kX].sizes[dim], std::vector(c.inputs.size(), dim), {dim}};
    };
    return {axis(0), axis(1)};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const Tensor& gradient = operands.inputs[Pooling::kGradient];
    const Tensor& x = operands.inputs[Pooling::kX];
    if (!is_max()) {
      return {{averaged_back(gradient, x, c.attributes)}};
    }
    const Tensor result = x.new_zeros(x.sizes());
    result.flatten(2).scatter_add_(2, operands.inputs[Pooling::kIndices].flatten(2),
                                   gradient.flatten(2));
    return {{result}};
  }

 private:
  bool is_max() const { return declaration().inputs > Pooling::kIndices; }
};

class MaxPoolingOp final : public Op {
 public:
  using Op::Op;

  bool accepts(const Case& c) const override {
    const auto is_small = [](std::int64_t value) { return value <= kLargestWindow; };
    if (!is_functional(c) || !std::ranges::all_of(c.attributes, is_small)) {
      return false;
    }
    const TensorSpec& x = c.inputs[0];
    if (!is_training_dtype(x.dtype) || x.dim() != 4 || x.is_huge() ||
        !stand_in(x).is_contiguous(stand_in(x).suggest_memory_format())) {
      return false;
    }
    try {
      return !MaxPooling(c).values.is_huge();
    } catch (const c10::Error&) {
      return false;
    }
  }

  std::string class_of(const Case& c) const override {
    const MaxPooling pooling(c);
    return c10::str(dtype_name(pooling.values.dtype),
                    pooling.is_channels_last ? " nhwc/" : " nchw/", pooling.widest_read, "/",
                    pooling.widest, " ", c10::Join(",", c.attributes));
  }

  Work work(const Case& c) const override {
    const MaxPooling pooling(c);
    const std::int64_t taps = c.attributes[Pooling::kSize] * c.attributes[Pooling::kSize + 1];
    return {.flops = static_cast<double>(pooling.values.numel() * taps),
            .bytes = static_cast<double>(c.inputs[0].bytes() + pooling.values.bytes() +
                                         pooling.indices.bytes())};
  }

  Features features(const Case& c) const override {
    const MaxPooling pooling(c);
    return features_of(c, pooling.widest, pooling.is_channels_last, true);
  }

  void generate(const Case& /*c*/, int probe, Operands& operands,
                at::Generator& random) const override {
    const Tensor x = operands.inputs[0].normal_(0, 1, random);
    if (probe == 1) {
      x.round_();  // which also gives zeros of both signs
    } else if (probe == 2) {
      x.masked_fill_(x.lt(-1.5), kNotANumber)
          .masked_fill_(x.gt(2), kInfinity)
          .masked_fill_(x.lt(1.2), -kInfinity);
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    return {{c.inputs[0].sizes[0], {0}, {0, 0}}, {c.inputs[0].sizes[1], {1}, {1, 1}}};
  }

  /// Nothing is rounded, so stock's own results on wider numbers are the definition.
  std::vector<Truth> reference(const Case& /*c*/, const Operands& operands) const override {
    const Outputs results = stock(Operands(operands).call());
    return {{results[0]}, {results[1].to(at::kDouble)}};
  }
};

/// An empty stride is the window's size.
struct PoolingStride : role::Pair<Pooling::kStride> {
  static bool take(at::IntArrayRef stride, BoundCall& call) {
    return Pair::take(stride.empty() ? pair_of(call.attributes, Pooling::kSize) : stride, call);
  }
};

const bool kHasPooling = [] {
  using namespace role;
  using Size = Pair<Pooling::kSize>;
  using Pad = Pair<Pooling::kPad>;
  using Ceil = Flag<Pooling::kCeil>;
  const std::string window = " height=2 width=2 stride_down=2 stride_across=2";
  Declaration op{
      .name = "max_pool2d_backward",
      .family = "pooling",
      .inputs = 3,
      .attributes = {"height", "width", "stride_down", "stride_across", "pad_down", "pad_across",
                     "ceil", "counts_pad"},
      .overloads = {hook<aten::max_pool2d_with_indices_backward, Input<0>, Input<1>, Size,
                         PoolingStride, Pad, OnlyPair<kNoDilation>, Ceil, Input<2>>()},
      .probes = {{"normal data"}, {"signed zeros, NaN and infinity"}},
      .typical = "[m,k,7,7] [m,k,14,14] i64[m,k,7,7]" + window,
      .entry = "aten::max_pool2d_with_indices",
      .example = "[2,3,2*m,2*n] (2,2)",
      .opinfo = {"nn.functional.max_pool2d"}};
  declare<PoolingGradient>(op);

  Declaration forward = op;
  forward.name = forward.family = "max_pool2d";
  forward.inputs = 1;
  forward.overloads = {hook<aten::max_pool2d_with_indices, Input<0>, Size, PoolingStride, Pad,
                            OnlyPair<kNoDilation>, Ceil>()};
  forward.probes = {{"normal data"}, {"ties"}, {"NaN and infinities"}};
  forward.typical = "[m,k,14,14]" + window;
  declare<MaxPoolingOp>(forward);

  op.name = "avg_pool2d_backward";
  op.inputs = 2;
  op.overloads = {hook<aten::avg_pool2d_backward, Input<0>, Input<1>, Size, PoolingStride, Pad,
                       Ceil, Flag<Pooling::kCountsPad>, None>()};
  op.typical = "[m,k,7,7] [m,k,14,14]" + window;
  op.entry = "aten::avg_pool2d";
  op.opinfo = {"nn.functional.avg_pool2d"};
  declare<PoolingGradient>(op);
  return true;
}();

}  // namespace

Pooling::Pooling(const Case& c)
    : result(result_of(c)),
      is_max(c.inputs.size() > kIndices),
      is_channels_last(format_of(c) == at::MemoryFormat::ChannelsLast),
      widest(static_cast<int>(std::gcd(kFullAlignment / result.element_size(),
                                       result.sizes[is_channels_last ? 1 : 3]))) {
  if (is_channels_last && (c.inputs[kGradient].alignment < kFullAlignment ||
                           (is_max && c.inputs[kIndices].alignment < kFullAlignment))) {
    widest = 1;
  }
}

MaxPooling::MaxPooling(const Case& c) {
  const TensorSpec& spec = c.inputs[0];
  const Tensor x = stand_in(spec);
  const auto& a = c.attributes;
  MetaQuery<at::meta::structured_max_pool2d_with_indices> query;
  query.meta(x, pair_of(a, Pooling::kSize), pair_of(a, Pooling::kStride), pair_of(a, Pooling::kPad),
             kNoDilation, a[Pooling::kCeil] != 0);
  values = indices = query.result();
  values.dtype = spec.dtype;
  is_channels_last = x.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
  const int inner = is_channels_last ? 1 : 3;
  widest_read = static_cast<int>(std::gcd(spec.alignment / spec.element_size(), spec.sizes[inner]));
  widest = is_channels_last
               ? widest_read
               : static_cast<int>(std::gcd(kFullAlignment / spec.element_size(), values.sizes[3]));
}

}  // namespace simmer
