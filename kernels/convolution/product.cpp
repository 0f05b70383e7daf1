// Convolutions whose patches do not overlap, 1×1 ones among them, as matrix products.

#include <ATen/ops/mm.h>

#include "kernels/convolution/route.h"

namespace simmer::kernels::convolution {
namespace {

/// One product, with a row for each patch of the *fine* image and each pixel of the *coarse* one.
/// The input is the fine image, unless the convolution is transposed.
class PatchRoute final : public Route {
 public:
  using Route::Route;

 private:
  /// A view of the batch's patches, each in the order of the weight's layout.
  at::Tensor patches_of(const at::Tensor& fine) const {
    const auto directions = std::ssize(conv().stride);
    at::Tensor patches = fine;
    for (std::int64_t i = 0; i < directions; ++i) {
      patches = patches.unfold(2 + i, conv().kernel()[i], conv().stride[i]);
    }
    return patches.movedim(1, conv().channels_last ? -1 : 1 + directions);
  }

  at::Tensor pixel_rows(const at::Tensor& image, Memory& memory) const {
    return arranged(image, true, memory).movedim(1, -1).view({-1, image.size(1)});
  }

  at::Tensor patch_rows(const at::Tensor& fine, Memory& memory) const {
    return conv().is_pointwise() ? pixel_rows(fine, memory)
                                 : patches_of(fine).reshape({-1, fine.size(1) * conv().taps()});
  }

  at::Tensor filter_rows(const at::Tensor& weight) const {
    return (conv().channels_last ? weight.movedim(1, -1) : weight).reshape({weight.size(0), -1});
  }

  static at::Tensor viewed(const at::Tensor& rows, c10::IntArrayRef sizes, bool channels_last) {
    return rows.as_strided(sizes,
                           Convolution::dense(rows.scalar_type(), sizes, channels_last).strides);
  }

  at::Tensor coarse_image(const at::Tensor& patches, const at::Tensor& weight,
                          c10::IntArrayRef sizes) const {
    return viewed(at::mm(patches, filter_rows(weight).t()), sizes, true);
  }

  at::Tensor fine_image(const at::Tensor& pixels, const at::Tensor& weight, c10::IntArrayRef sizes,
                        Memory& memory) const {
    const at::Tensor rows = at::mm(pixels, filter_rows(weight));
    if (conv().is_pointwise()) {
      return viewed(rows, sizes, true);
    }
    at::Tensor image =
        memory.output(Convolution::dense(rows.scalar_type(), sizes, conv().channels_last));
    if (rows.numel() < image.numel()) {
      image.zero_();
    }
    const at::Tensor patches = patches_of(image);
    patches.copy_(rows.view(patches.sizes()));
    return image;
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& weight,
                     Memory& memory) const override {
    if (conv().transposed) {
      return fine_image(pixel_rows(incoming(input, memory), memory), weight, conv().output_sizes,
                        memory);
    }
    return coarse_image(patch_rows(conv().is_pointwise() ? incoming(input, memory) : input, memory),
                        weight, conv().output_sizes);
  }

  Outputs backward(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& gradient,
                   Memory& memory) const override {
    const bool is_fine = conv().transposed;  // the gradient
    const at::Tensor rows = is_fine ? patch_rows(gradient, memory) : pixel_rows(gradient, memory);
    Outputs found(2);
    if (conv().wanted[0]) {
      found[0] = is_fine ? coarse_image(rows, weight, input.sizes())
                         : fine_image(rows, weight, input.sizes(), memory);
    }
    if (conv().wanted[1]) {
      // In fp32, or cuBLAS may keep the partial sums of so long a product in 16 bits.
      const at::Tensor sums = is_fine ? at::mm(pixel_rows(input, memory).t(), rows, at::kFloat)
                                      : at::mm(rows.t(), patch_rows(input, memory), at::kFloat);
      found[1] = viewed(sums.to(weight.scalar_type()), weight.sizes(), conv().channels_last);
    }
    return found;
  }
};

class AsProduct final : public RouteImplementation {
 public:
  AsProduct() : RouteImplementation("product") {}

  // Not fp32, where cuBLAS would follow its own TF32 flag instead of cuDNN's.
  bool supports(const Case& c) const override {
    const Convolution conv(c);
    return conv.groups == 1 && conv.has_separate_patches() && conv.input.dtype != at::kFloat;
  }

 private:
  std::unique_ptr<Plan> route(const Convolution& conv, const Kernel& transpose,
                              const Configuration& /*configuration*/) const override {
    return std::make_unique<PatchRoute>(conv, transpose);
  }
};

const Registered<AsProduct> kProduct({"convolution"});

}  // namespace
}  // namespace simmer::kernels::convolution
