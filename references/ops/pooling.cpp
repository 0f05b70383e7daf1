#include "references/ops/pooling.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/avg_pool2d_backward.h>
#include <ATen/ops/avg_pool2d_backward_meta.h>
#include <ATen/ops/max_pool2d_with_indices.h>
#include <ATen/ops/max_pool2d_with_indices_backward.h>
#include <ATen/ops/max_pool2d_with_indices_backward_meta.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "references/support/mapping.h"
#include "references/support/meta_query.h"

namespace simmer {
namespace {

using at::Tensor;
using enum Pooling::Input;
using enum Pooling::Attribute;

/// Kernels unroll over the windows that cover an element.
constexpr std::int64_t kLargestWindow = 8;
constexpr std::int64_t kNoDilation = 1;

at::IntArrayRef pair_of(std::span<const std::int64_t> attributes, Pooling::Attribute first) {
  return {&attributes[first], 2};
}

at::MemoryFormat format_of(const Case& c) { return stand_in(c.inputs[kX]).suggest_memory_format(); }

TensorSpec result_of(const Case& c) {
  const Tensor gradient = stand_in(c.inputs[kGradient]);
  const Tensor x = stand_in(c.inputs[kX]);
  const auto& a = c.attributes;
  if (c.inputs.size() > kIndices) {
    MetaQuery<at::meta::structured_max_pool2d_with_indices_backward> query;
    query.meta(gradient, x, pair_of(a, kSize), pair_of(a, kStride), pair_of(a, kPad), kNoDilation,
               a[kCeil] != 0, stand_in(c.inputs[kIndices]));
    return query.result();
  }
  MetaQuery<at::meta::structured_avg_pool2d_backward> query;
  query.meta(gradient, x, pair_of(a, kSize), pair_of(a, kStride), pair_of(a, kPad), a[kCeil] != 0,
             a[kCountsPad] != 0, std::nullopt);
  return query.result();
}

/// Each window's gradient, shared equally among its elements.
Tensor averaged_back(const Tensor& gradient, const Tensor& x, std::span<const std::int64_t> a) {
  Tensor result = gradient;
  // A window's area is a product, so the two directions can be taken in turn.
  for (const int side : {0, 1}) {
    const std::int64_t extent = x.size(2 + side);
    const std::int64_t counted_pad = a[kCountsPad] != 0 ? a[kPad + side] : 0;
    const Tensor begins = at::arange(gradient.size(2 + side), gradient.options())
                              .mul(a[kStride + side])
                              .sub(a[kPad + side])
                              .unsqueeze(1);
    const Tensor ends = begins.add(a[kSize + side]);
    const Tensor lengths = ends.clamp_max(extent + counted_pad).sub(begins.clamp_min(-counted_pad));
    const Tensor positions = at::arange(extent, gradient.options());
    result = result.mT().matmul(positions.ge(begins).logical_and(positions.lt(ends)).div(lengths));
  }
  return result;
}

class PoolingGradient final : public Op {
 public:
  PoolingGradient(std::string name, bool is_max)
      : Op(std::move(name), {"height", "width", "stride_down", "stride_across", "pad_down",
                             "pad_across", "ceil", "counts_pad"}),
        is_max_(is_max) {}

  std::string family() const override { return "pooling"; }

  bool accepts(const Case& c) const override {
    const auto is_small = [](std::int64_t value) { return value <= kLargestWindow; };
    const auto is_batch = [](const TensorSpec& input) { return input.dim() == 4; };
    if (c.inputs.size() != (is_max_ ? 3 : 2) || !c.destinations.empty() ||
        !std::ranges::all_of(c.attributes, is_small) || !std::ranges::all_of(c.inputs, is_batch)) {
      return false;
    }
    const TensorSpec& gradient = c.inputs[kGradient];
    const TensorSpec& x = c.inputs[kX];
    const auto is_dense = [&](const TensorSpec& input) {
      // Stock counts in 32 bits.
      return input.numel() <= std::numeric_limits<std::int32_t>::max() &&
             input.sizes[0] == x.sizes[0] && stand_in(input).is_contiguous(format_of(c));
    };
    if (!computes_in_fp32(x.dtype) || gradient.dtype != x.dtype ||
        (is_max_ && c.inputs[kIndices].dtype != at::kLong) ||
        !std::ranges::all_of(c.inputs, is_dense)) {
      return false;
    }
    // Here stock's GPU kernel leaves the padding out of its offsets, and so departs from the
    // definition.
    if (!is_max_ && format_of(c) == at::MemoryFormat::ChannelsLast &&
        (c.attributes[kPad] != 0 || c.attributes[kPad + 1] != 0)) {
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
    const TensorSpec& x = c.inputs[kX];
    const std::int64_t window_bytes = x.element_size() + (is_max_ ? sizeof(std::int64_t) : 0);
    const std::int64_t bytes =
        (x.numel() * x.element_size()) + (c.inputs[kGradient].numel() * window_bytes);
    return {.flops = static_cast<double>(x.numel()), .bytes = static_cast<double>(bytes)};
  }

  Features features(const Case& c) const override {
    const Pooling pooling(c);
    const auto& a = c.attributes;
    const auto overlap = static_cast<float>(a[kSize] * a[kSize + 1]) /
                         static_cast<float>(a[kStride] * a[kStride + 1]);
    return {std::log2(overlap) / 2, std::log2(static_cast<float>(pooling.widest)) - 2,
            pooling.is_channels_last ? 1.0F : 0.0F, is_max_ ? 1.0F : 0.0F};
  }

  Outputs stock(const Call& call) const override {
    const Tensor& gradient = *call.inputs[kGradient];
    const Tensor& x = *call.inputs[kX];
    const auto a = call.attributes;
    if (is_max_) {
      return {at::max_pool2d_with_indices_backward(
          gradient, x, pair_of(a, kSize), pair_of(a, kStride), pair_of(a, kPad), kNoDilation,
          a[kCeil] != 0, *call.inputs[kIndices])};
    }
    return {at::avg_pool2d_backward(gradient, x, pair_of(a, kSize), pair_of(a, kStride),
                                    pair_of(a, kPad), a[kCeil] != 0, a[kCountsPad] != 0,
                                    std::nullopt)};
  }

  std::vector<Probe> probes(const Case& /*c*/) const override {
    return {{"normal data"}, {"signed zeros, NaN and infinity"}};
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const Tensor gradient = operands.inputs[kGradient].normal_(0, 1, random);
    if (probe != 0) {
      gradient.masked_fill_(gradient.gt(2), std::numeric_limits<double>::infinity())
          .masked_fill_(gradient.lt(-2.5), std::numeric_limits<double>::quiet_NaN())
          .masked_fill_(gradient.lt(-0.5), -0.0);
    }
    if (is_max_) {
      const auto& a = c.attributes;
      operands.inputs[kIndices].copy_(std::get<1>(at::max_pool2d_with_indices(
          operands.inputs[kX].normal_(0, 1, random), pair_of(a, kSize), pair_of(a, kStride),
          pair_of(a, kPad), kNoDilation, a[kCeil] != 0)));
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    const auto axis = [&](int dim) {
      return Axis{c.inputs[kX].sizes[dim], std::vector(c.inputs.size(), dim), {dim}};
    };
    return {axis(0), axis(1)};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const Tensor& gradient = operands.inputs[kGradient];
    const Tensor& x = operands.inputs[kX];
    if (!is_max_) {
      return {{averaged_back(gradient, x, c.attributes)}};
    }
    const Tensor result = x.new_zeros(x.sizes());
    result.flatten(2).scatter_add_(2, operands.inputs[kIndices].flatten(2), gradient.flatten(2));
    return {{result}};
  }

 private:
  bool is_max_;
};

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

const Op& max_pool2d_backward_op() {
  static const auto* const op = new PoolingGradient("max_pool2d_backward", true);
  return *op;
}

const Op& avg_pool2d_backward_op() {
  static const auto* const op = new PoolingGradient("avg_pool2d_backward", false);
  return *op;
}

std::vector<const Op*> pooling_ops() {
  return {&max_pool2d_backward_op(), &avg_pool2d_backward_op()};
}

}  // namespace simmer
