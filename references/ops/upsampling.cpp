#include "references/ops/upsampling.h"

#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones_like.h>
#include <c10/util/StringUtil.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "references/core/aten.h"
#include "references/support/meta_query.h"

namespace simmer {
namespace upsampling {
namespace {

using at::Tensor;

/// Positions are computed in fp32.
constexpr std::int64_t kLongestSide = 1 << 16;
constexpr std::int64_t kFewestElements = 1 << 12;

bool is_factor(std::size_t attribute) { return attribute / 2 == Upsampling::kFactor / 2; }

/// Along one direction, an original pixel for each resized one, and its weight there.
struct Tap {
  Tensor indices;
  Tensor weights;
};

/// Positions are rounded to fp32, as stock's are, since they decide which pixels are read.
std::vector<Tap> taps_of(const Case& c, int side, const at::TensorOptions& options) {
  const Upsampling resize(c);
  std::int64_t original = c.inputs[0].sizes[2 + side];
  std::int64_t resized = resize.result.sizes[2 + side];
  if (resize.is_backward) {
    std::swap(original, resized);
  }
  const double scale = resize.scales[side];
  const auto rounded = [](const Tensor& exact) { return exact.to(at::kFloat).to(at::kDouble); };
  const auto index = [&](const Tensor& whole) {
    return whole.clamp_max(original - 1).to(at::kLong);
  };
  const Tensor pixels = at::arange(resized, options);
  if (!resize.is_bilinear && !resize.is_backward) {
    return {{index(rounded(pixels.mul(scale)).floor()), at::ones_like(pixels)}};
  }
  if (!resize.is_bilinear) {
    // Stock's gradient has ranges of its own, which may leave out the last pixels.
    const Tensor ends = rounded(at::arange(1, original + 1, options).mul(scale)).ceil();
    const Tensor owners = pixels.unsqueeze(1).ge(ends).sum(1);
    return {{index(owners), owners.lt(original).to(at::kDouble)}};
  }
  const double half = c.attributes[Upsampling::kAlignsCorners] != 0 ? 0 : 0.5;
  const Tensor positions = rounded(pixels.add(half).mul(scale).sub(half)).clamp_min(0);
  const Tensor whole = positions.floor();
  return {{index(whole), whole.add(1).sub(positions)}, {index(whole.add(1)), positions.sub(whole)}};
}

/// Every weight is raised to `power`.
Tensor resized(const Case& c, Tensor images, int power) {
  const Upsampling resize(c);
  for (const int side : {0, 1}) {
    // A transposition after each direction brings the other to the end.
    const Tensor lines = images.mT();
    c10::DimVector sizes(lines.sizes());
    sizes.back() = resize.result.sizes[2 + side];
    images = lines.new_zeros(sizes);
    for (const auto& [indices, weights] : taps_of(c, side, lines.options())) {
      if (resize.is_backward) {
        images.index_add_(3, indices, lines.mul(weights.pow(power)));
      } else {
        images.add_(lines.index_select(3, indices).mul(weights.pow(power)));
      }
    }
  }
  return images;
}

class UpsamplingOp final : public Op {
 public:
  using Op::Op;

  std::string text_of(std::size_t attribute, std::int64_t value) const override {
    return is_factor(attribute) ? fmt::to_string(std::bit_cast<double>(value))
                                : Op::text_of(attribute, value);
  }

  std::int64_t value_of(std::size_t attribute, std::string_view text) const override {
    if (!is_factor(attribute)) {
      return Op::value_of(attribute, text);
    }
    double factor = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), factor);
    if (error != std::errc() || end != text.end()) {
      throw std::invalid_argument(fmt::format("'{}' is no scale factor", text));
    }
    return std::bit_cast<std::int64_t>(factor);
  }

  bool admit(BoundCall& /*call*/) const override { return !would_stock_object(); }

  bool settings_hold(const Case& c) const override {
    return !would_stock_object() && Op::settings_hold(c);
  }

  bool accepts(const Case& c) const override {
    const auto is_usual = [](std::int64_t side) { return side > 0 && side <= kLongestSide; };
    if (!is_functional(c) || c.inputs[0].dim() != 4) {
      return false;
    }
    const TensorSpec& input = c.inputs[0];
    const c10::IntArrayRef from = c10::IntArrayRef(input.sizes).slice(2);
    const c10::IntArrayRef to(&c.attributes[Upsampling::kSize], 2);
    // Without a change of size, stock only copies.
    if (!is_training_dtype(input.dtype) || input.is_huge() || from == to ||
        !std::ranges::all_of(from, is_usual) || !std::ranges::all_of(to, is_usual)) {
      return false;
    }
    // A factor that contradicts the sizes makes stock's kernels leave the image.
    const auto is_consistent = [&](int side) {
      const auto factor = std::bit_cast<double>(c.attributes[Upsampling::kFactor + side]);
      const auto original = static_cast<double>(is_backward() ? to[side] : from[side]);
      const auto resized = static_cast<double>(is_backward() ? from[side] : to[side]);
      return factor == 0 || std::floor(original * factor) == resized;
    };
    return is_consistent(0) && is_consistent(1) && !Upsampling(c).result.is_huge();
  }

  std::string class_of(const Case& c) const override {
    const Upsampling resize(c);
    return c10::str(dtype_name(resize.result.dtype), resize.is_channels_last ? " nhwc/" : " nchw/",
                    resize.widest, c.inputs[0].is_dense() ? "" : " strided", " growth",
                    std::lround(growth(c) / 2),
                    c.attributes[Upsampling::kAlignsCorners] != 0 ? " corners" : "");
  }

  Work work(const Case& c) const override {
    const Upsampling resize(c);
    const std::int64_t larger = std::max(c.inputs[0].numel(), resize.result.numel());
    return {.flops = static_cast<double>(larger * (resize.is_bilinear ? 8 : 1)),
            .bytes = static_cast<double>(c.inputs[0].bytes() + resize.result.bytes())};
  }

  Features features(const Case& c) const override {
    const Upsampling resize(c);
    const auto& sizes = resize.result.sizes;
    return {static_cast<float>(growth(c) / 2),
            (std::log2(static_cast<float>(sizes[2] * sizes[3])) - 12) / 4,
            std::log2(static_cast<float>(resize.widest)) - 2,
            static_cast<float>(resize.is_channels_last),
            static_cast<float>(resize.is_bilinear),
            static_cast<float>(resize.is_backward)};
  }

  void generate(const Case& /*c*/, int probe, Operands& operands,
                at::Generator& random) const override {
    const Tensor x = writable(operands.inputs[0]).normal_(0, 1, random);
    if (probe == 1) {
      x.abs_();
    } else if (probe == 2) {
      x.masked_fill_(x.gt(2.5), kNotANumber).masked_fill_(x.lt(-0.5), -0.0);
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    return {{c.inputs[0].sizes[0], {0}, {0}}, {c.inputs[0].sizes[1], {1}, {1}}};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const Tensor& x = operands.inputs[0];
    return {{resized(c, x, 1), resized(c, x.square(), 2).sqrt_()}};
  }

 private:
  bool is_backward() const { return name().ends_with("_backward"); }

  /// Stock adds this gradient with atomics, and tells a user who has asked for determinism.
  bool would_stock_object() const {
    return at::globalContext().deterministicAlgorithms() &&
           name() == "upsample_bilinear2d_backward";
  }

  /// The base-2 logarithm of the result's size over the input's.
  static double growth(const Case& c) {
    return std::log2(static_cast<double>(Upsampling(c).result.numel()) /
                     static_cast<double>(c.inputs[0].numel()));
  }
};

/// The last kRank sizes of the result.
template <std::size_t kRank>
struct ResultSizes : role::Role {
  static bool take(c10::SymIntArrayRef argument, BoundCall& call) {
    const auto sizes = role::integers_of(argument);
    const Tensor& input = call.input(0);
    if (!sizes || sizes->size() != kRank || input.dim() != 4 ||
        sizes->slice(0, kRank - 2) != input.sizes().slice(0, kRank - 2)) {
      return false;
    }
    std::ranges::copy(sizes->slice(kRank - 2), &call.attributes[Upsampling::kSize]);
    return true;
  }
  static c10::DimVector give(const Call& call) {
    c10::DimVector sizes(call.inputs[0]->sizes().slice(0, kRank - 2));
    sizes.append({call.attributes[Upsampling::kSize], call.attributes[Upsampling::kSize + 1]});
    return sizes;
  }
};

/// The gradient's own height and width.
struct GradientSizes : role::Role {
  static bool take(c10::SymIntArrayRef argument, BoundCall& call) {
    const auto sizes = role::integers_of(argument);
    return sizes && call.input(0).dim() == 4 && *sizes == call.input(0).sizes().slice(2);
  }
  static c10::DimVector give(const Call& call) {
    return c10::DimVector(call.inputs[0]->sizes().slice(2));
  }
};

/// Stock ignores one that is not positive.
template <int kSide>
struct Factor : role::Role {
  static bool take(std::optional<double> factor, BoundCall& call) {
    call.attributes[Upsampling::kFactor + kSide] =
        factor && *factor > 0 ? std::bit_cast<std::int64_t>(*factor) : 0;
    return true;
  }
  static std::optional<double> give(const Call& call) {
    const std::int64_t bits = call.attributes[Upsampling::kFactor + kSide];
    return bits == 0 ? std::nullopt : std::optional(std::bit_cast<double>(bits));
  }
};

const bool kIsDeclared = [] {
  using X = role::Input<0>;
  using Corners = role::Flag<Upsampling::kAlignsCorners>;
  const std::string halved = "[m,k,14,14] height=7 width=7";
  Declaration op{
      .name = "upsample_nearest2d",
      .family = "upsampling",
      .inputs = 1,
      .attributes = {"height", "width", "factor_down", "factor_across", "corners"},
      .overloads = {hook<aten::upsample_nearest2d, X, ResultSizes<2>, Factor<0>, Factor<1>>()},
      .fewest_elements = kFewestElements,
      .probes = {{"normal data"}, {"data of one sign"}, {"signed zeros and NaN"}},
      .typical = "[m,k,7,7] height=14 width=14",
      .entry = "aten::upsample_nearest2d",
      .example = "[2,32,m,n] (40,48)",
      .opinfo = {"nn.functional.interpolate.nearest"}};
  declare<UpsamplingOp>(op);
  declare<UpsamplingOp>(op.backward(1,
                                    {hook<aten::upsample_nearest2d_backward, X, GradientSizes,
                                          ResultSizes<4>, Factor<0>, Factor<1>>()},
                                    halved));

  op.name = "upsample_bilinear2d";
  op.overloads = {
      hook<aten::upsample_bilinear2d, X, ResultSizes<2>, Corners, Factor<0>, Factor<1>>()};
  op.entry = "aten::upsample_bilinear2d";
  op.example += " false";
  op.opinfo = {"nn.functional.interpolate.bilinear"};
  declare<UpsamplingOp>(op);
  declare<UpsamplingOp>(op.backward(1,
                                    {hook<aten::upsample_bilinear2d_backward, X, GradientSizes,
                                          ResultSizes<4>, Corners, Factor<0>, Factor<1>>()},
                                    halved));
  return true;
}();

float scale_of(const Case& c, const Upsampling& resize, int side) {
  const auto from = static_cast<float>(c.inputs[0].sizes[2 + side]);
  const auto to = static_cast<float>(resize.result.sizes[2 + side]);
  const auto factor = std::bit_cast<double>(c.attributes[Upsampling::kFactor + side]);
  const float original = resize.is_backward ? to : from;
  const float resized = resize.is_backward ? from : to;
  if (resize.is_bilinear && c.attributes[Upsampling::kAlignsCorners] != 0) {
    return resized > 1 ? (original - 1) / (resized - 1) : 0;
  }
  if (!resize.is_bilinear && resize.is_backward) {
    return factor > 0 ? static_cast<float>(factor) : resized / original;
  }
  const bool uses_factor = factor > 0 && (resize.is_bilinear || from != to);
  return uses_factor ? static_cast<float>(1 / factor) : original / resized;
}

}  // namespace
}  // namespace upsampling

Upsampling::Upsampling(const Case& c)
    : is_bilinear(c.op->name().starts_with("upsample_bilinear")),
      is_backward(c.op->name().ends_with("_backward")),
      is_channels_last(stand_in(c.inputs[0]).suggest_memory_format() ==
                       at::MemoryFormat::ChannelsLast) {
  const TensorSpec& input = c.inputs[0];
  result = TensorSpec::contiguous(
      input.dtype, {input.sizes[0], input.sizes[1], c.attributes[kSize], c.attributes[kSize + 1]});
  scales = {upsampling::scale_of(c, *this, 0), upsampling::scale_of(c, *this, 1)};
  std::int64_t width = std::gcd(kFullAlignment / input.element_size(), result.sizes[3]);
  if (is_channels_last) {
    result.strides = c10::DimVector(c10::get_channels_last_strides_2d(result.sizes));
    width = input.strides[1] == 1 ? std::gcd(input.alignment / input.element_size(), input.sizes[1])
                                  : 1;
    for (const int dim : {0, 2, 3}) {
      width = std::gcd(width, input.strides[dim]);
    }
  }
  widest = static_cast<int>(width);
}

}  // namespace simmer
