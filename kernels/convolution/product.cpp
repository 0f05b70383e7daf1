// Convolutions whose patches do not overlap, 1×1 ones among them, as matrix products.

#include <ATen/ops/bmm.h>
#include <ATen/ops/mm.h>

#include "kernels/convolution/route.h"
#include "references/registry.h"

namespace simmer::kernels {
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
    return viewed(at::mm(patch_rows(input, memory), filter_rows(weight).t()), conv().output_sizes,
                  true);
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

/// A product for each image, which leaves channels first where they are.
class PlaneRoute final : public Route {
 public:
  using Route::Route;

 private:
  at::Tensor planes_of(const at::Tensor& image, Memory& memory) const {
    return arranged(image, false, memory).flatten(2);
  }

  at::Tensor times_each(const at::Tensor& matrix, const at::Tensor& planes) const {
    const c10::DimVector& sizes = conv().output_sizes;
    return at::bmm(matrix.expand({sizes[0], -1, -1}), planes).unflatten(2, {sizes[2], sizes[3]});
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& weight,
                     Memory& memory) const override {
    return times_each(weight.flatten(1), planes_of(input, memory));
  }

  Outputs backward(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& gradient,
                   Memory& memory) const override {
    const at::Tensor planes = planes_of(gradient, memory);
    Outputs found(2);
    if (conv().wanted[0]) {
      found[0] = times_each(weight.flatten(1).t(), planes);
    }
    // A partial sum for each image pays while those are no larger than the operands.
    const bool has_small_sums = 2 * conv().channels() * conv().filters() <=
                                (conv().channels() + conv().filters()) * conv().output_pixels();
    if (conv().wanted[1] && has_small_sums) {
      const at::Tensor sums = at::bmm(planes, planes_of(input, memory).mT(), at::kFloat);
      found[1] = sums.sum(0).to(weight.scalar_type()).view(weight.sizes());
    } else if (conv().wanted[1]) {
      found[1] = conv().backward(input, weight, gradient, {false, true, false})[1];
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

  std::vector<Configuration> configurations(const Case& c) const override {
    const Convolution conv(c);
    const Configuration patches{{"planes", 0}};
    const Configuration planes{{"planes", 1}};
    if (conv.channels_last || !conv.is_pointwise()) {
      return {patches};
    }
    const bool is_aligned = conv.output_pixels() * conv.input.element_size() % kFullAlignment == 0;
    return is_aligned ? std::vector{planes, patches} : std::vector{patches, planes};
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {static_cast<float>(configuration.get("planes"))};
  }

 private:
  std::unique_ptr<Plan> route(const Convolution& conv, const Kernel& transpose,
                              const Configuration& configuration) const override {
    if (configuration.get("planes") != 0) {
      return std::make_unique<PlaneRoute>(conv, transpose);
    }
    return std::make_unique<PatchRoute>(conv, transpose);
  }
};

const Registered<AsProduct> kRegistered(convolution_ops);

}  // namespace
}  // namespace simmer::kernels
