#pragma once

#include <utility>

#include "references/core/implementation.h"
#include "references/ops/convolution.h"

namespace simmer::kernels {

/// Gives a subclass the operands of a one-dimensional convolution as images of one row.
class ConvolutionPlan : public Plan {
 public:
  explicit ConvolutionPlan(Convolution conv) : conv_(std::move(conv)) {}

  Outputs run(const Call& call, Memory& memory) const final {
    const auto image = [&](int input) { return Convolution::as_image(*call.inputs[input]); };
    return conv_.as_called(convolve(image(Convolution::kInput), image(Convolution::kWeight),
                                    image(Convolution::kBias), memory));
  }

 protected:
  const Convolution& conv() const { return conv_; }

 private:
  /// `third` is the bias, or in a backward pass the incoming gradient.
  virtual Outputs convolve(const at::Tensor& input, const at::Tensor& weight,
                           const at::Tensor& third, Memory& memory) const = 0;

  Convolution conv_;
};

}  // namespace simmer::kernels
