#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "references/core/case.h"

namespace simmer {

/// A case of a two-dimensional convolution or of its backward pass. The forward pass has one
/// result; the backward pass has a gradient for input, weight and bias, undefined unless wanted.
struct Convolution {
  enum Input : std::uint8_t { kInput, kWeight, kBias, kGradient = kBias };
  enum Attribute : std::uint8_t {
    kStrideH,
    kStrideW,
    kPaddingH,
    kPaddingW,
    kDilationH,
    kDilationW,
    kGroups,
    kWanted,         // in a backward pass, a bit for each gradient
    kTf32,           // the rest are the user's settings
    kDeterministic,  //
    kReduction       // how cuBLAS may add up 16-bit products, which some routes call it for
  };
  using Attributes = std::array<std::int64_t, kReduction + 1>;
  using Pair = std::array<std::int64_t, 2>;

  /// False if the user has chosen the kernels or an arithmetic that no case names, has left the
  /// choice to cuDNN's benchmark, or has let cuBLAS sum in fp16.
  static bool may_be_tuned();
  static void read_settings(at::ScalarType dtype, std::span<std::int64_t> attributes);
  static TensorSpec dense(at::ScalarType dtype, c10::IntArrayRef sizes, bool channels_last);

  explicit Convolution(const Case& c);

  bool is_backward() const { return wanted[0] || wanted[1] || wanted[2]; }
  bool is_depthwise() const { return groups > 1 && groups == channels(); }
  /// Whether it is a product of the weight with each pixel.
  bool is_pointwise() const { return kernel() == Pair{1, 1} && stride == kernel() && !is_padded(); }
  /// Whether no two outputs read the same pixel, and none reads padding.
  bool has_separate_patches() const;
  bool is_padded() const { return padding != Pair{0, 0}; }
  std::int64_t channels() const { return input.sizes[1]; }
  std::int64_t filters() const { return weight.sizes[0]; }
  std::int64_t output_pixels() const { return output_sizes[2] * output_sizes[3]; }
  Pair kernel() const { return {weight.sizes[2], weight.sizes[3]}; }

  /// The most elements of the input, and of the output, that one access can move in stock's layout.
  Pair pack_widths() const;

  /// PyTorch's own, for operands that may differ from the case's in layout and channels.
  at::Tensor forward(const at::Tensor& x, const at::Tensor& w, const at::Tensor& bias = {}) const;
  Outputs backward(const at::Tensor& x, const at::Tensor& w, const at::Tensor& gradient,
                   std::array<bool, 3> which) const;

  TensorSpec input;
  TensorSpec weight;
  int output_alignment;  // of the incoming gradient, in a backward pass
  Pair stride;
  Pair padding;
  Pair dilation;
  std::int64_t groups;
  std::array<bool, 3> wanted;
  c10::DimVector output_sizes;
  bool channels_last;  // the layout of all that stock returns
};

}  // namespace simmer
