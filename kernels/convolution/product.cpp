// Convolutions whose patches do not overlap, 1×1 ones among them, as matrix products.

#include <ATen/ops/mm.h>

#include "kernels/convolution/route.h"

namespace simmer::kernels::convolution {
namespace {

/// One product, with a row for each patch.
class PatchRoute final : public Route {
 public:
  using Route::Route;

 private:
  /// A view of [batch, height, width] patches, each in the order of the weight's layout.
  at::Tensor patches_of(const at::Tensor& image) const {
    const at::Tensor patches = image.unfold(2, conv().kernel()[0], conv().stride[0])
                                   .unfold(3, conv().kernel()[1], conv().stride[1]);
    return conv().channels_last ? patches.permute({0, 2, 3, 4, 5, 1})
                                : patches.permute({0, 2, 3, 1, 4, 5});
  }

  at::Tensor pixel_rows(const at::Tensor& image, Memory& memory) const {
    return arranged(image, true, memory).permute({0, 2, 3, 1}).view({-1, image.size(1)});
  }

  at::Tensor patch_rows(const at::Tensor& input, Memory& memory) const {
    return conv().is_pointwise()
               ? pixel_rows(input, memory)
               : patches_of(input).reshape({input.size(0) * conv().output_pixels(), -1});
  }

  at::Tensor filter_rows(const at::Tensor& weight) const {
    return (conv().channels_last ? weight.permute({0, 2, 3, 1}) : weight)
        .reshape({weight.size(0), -1});
  }

  static at::Tensor viewed(const at::Tensor& rows, c10::IntArrayRef sizes, bool channels_last) {
    return rows.as_strided(sizes,
                           Convolution::dense(rows.scalar_type(), sizes, channels_last).strides);
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& weight,
                     Memory& memory) const override {
    const at::Tensor rows =
        patch_rows(conv().is_pointwise() ? incoming(input, memory) : input, memory);
    return viewed(at::mm(rows, filter_rows(weight).t()), conv().output_sizes, true);
  }

  at::Tensor image_of(const at::Tensor& rows, Memory& memory) const {
    const TensorSpec& input = conv().input;
    if (conv().is_pointwise()) {
      return viewed(rows, input.sizes, true);
    }
    at::Tensor image =
        memory.output(Convolution::dense(input.dtype, input.sizes, conv().channels_last));
    if (rows.numel() < image.numel()) {
      image.zero_();
    }
    const at::Tensor patches = patches_of(image);
    patches.copy_(rows.view(patches.sizes()));
    return image;
  }

  Outputs backward(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& gradient,
                   Memory& memory) const override {
    const at::Tensor rows = pixel_rows(gradient, memory);
    Outputs found(2);
    if (conv().wanted[0]) {
      found[0] = image_of(at::mm(rows, filter_rows(weight)), memory);
    }
    if (conv().wanted[1]) {
      // In fp32, or cuBLAS may keep the partial sums of so long a product in 16 bits.
      const at::Tensor sums = at::mm(rows.t(), patch_rows(input, memory), at::kFloat);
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
