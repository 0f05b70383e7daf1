#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "references/core/case.h"

namespace simmer {

/// A case of a convolution or of its backward pass. The forward pass has one result; the backward
/// pass has a gradient for input, weight and bias, undefined unless wanted.
///
/// As in stock, a one-dimensional convolution counts as one of images with a single row.
struct Convolution {
  enum Input : std::uint8_t { kInput, kWeight, kBias, kGradient = kBias };
  /// Those of a direction that the call does not have are 0.
  enum Attribute : std::uint8_t {
    kStrideH,
    kStrideW,
    kPaddingH,
    kPaddingW,
    kDilationH,
    kDilationW,
    kGroups,
    kWanted,         // in a backward pass, a bit for each gradient
    kTf32,           // these four are the user's settings
    kDeterministic,  //
    kReduction,      // how cuBLAS may add up 16-bit products, which some routes call it for
    kBenchmark,
    kStrideD,
    kPaddingD,
    kDilationD,
    kTransposed,
    kOutputPaddingD,
    kOutputPaddingH,
    kOutputPaddingW
  };
  using Attributes = std::array<std::int64_t, kOutputPaddingW + 1>;
  using Pair = std::array<std::int64_t, 2>;
  /// One for each of the two or three directions.
  using Extents = c10::SmallVector<std::int64_t, 3>;

  /// False if the user has chosen the kernels or an arithmetic that no case names, or has let
  /// cuBLAS sum in fp16.
  static bool may_be_tuned();
  static void read_settings(at::ScalarType dtype, std::span<std::int64_t> attributes);
  static TensorSpec dense(at::ScalarType dtype, c10::IntArrayRef sizes, bool channels_last);
  static at::MemoryFormat format(std::int64_t rank, bool channels_last);
  /// An operand of a one-dimensional call as one of images, and any other as it is.
  static at::Tensor as_image(const at::Tensor& operand);
  static at::Tensor bias_gradient(const at::Tensor& gradient);
  /// Adds it in place, if there is one.
  static at::Tensor with_bias(const at::Tensor& images, const at::Tensor& bias);

  explicit Convolution(const Case& c);

  /// The inverse of as_image(), for results.
  Outputs as_called(Outputs results) const;

  bool is_backward() const { return wanted[0] || wanted[1] || wanted[2]; }
  /// Whether it is neither three-dimensional nor transposed.
  bool is_planar() const { return stride.size() == 2 && !transposed; }
  bool is_depthwise() const { return groups > 1 && groups == channels(); }
  /// Whether it is a product of the weight with each pixel.
  bool is_pointwise() const { return taps() == 1 && volume(stride) == 1 && !is_padded(); }
  /// Whether no two windows cover the same pixel, and none covers padding.
  bool has_separate_patches() const;
  bool is_padded() const;
  bool is_dilated() const { return volume(dilation) > 1; }
  std::int64_t channels() const { return input.sizes[1]; }
  std::int64_t filters() const { return weight.sizes[transposed ? 1 : 0]; }
  std::int64_t input_pixels() const { return volume(c10::IntArrayRef(input.sizes).slice(2)); }
  std::int64_t output_pixels() const { return volume(c10::IntArrayRef(output_sizes).slice(2)); }
  c10::IntArrayRef kernel() const { return c10::IntArrayRef(weight.sizes).slice(2); }
  std::int64_t taps() const { return volume(kernel()); }

  /// The most elements of the input, and of the output, that one access can move in stock's layout.
  Pair pack_widths() const;

  /// PyTorch's own, for images that may differ from the case's in layout and channels. Whatever
  /// `cudnn.benchmark` says, they start no search, but use what one on this thread has found.
  at::Tensor forward(const at::Tensor& x, const at::Tensor& w, const at::Tensor& bias = {}) const;
  Outputs backward(const at::Tensor& x, const at::Tensor& w, const at::Tensor& gradient,
                   std::array<bool, 3> which) const;

  int directions;  // of the call
  TensorSpec input;
  TensorSpec weight;
  int output_alignment;  // of the incoming gradient, in a backward pass
  Extents stride;
  Extents padding;
  Extents dilation;
  Extents output_padding;
  bool transposed;
  std::int64_t groups;
  std::array<bool, 3> wanted;
  c10::DimVector output_sizes;
  bool channels_last;  // the layout of all that stock returns

 private:
  static std::int64_t volume(c10::IntArrayRef extents);
};

}  // namespace simmer
