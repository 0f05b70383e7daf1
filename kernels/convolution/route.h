#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "kernels/convolution/plan.h"
#include "kernels/cuda/jit.h"

namespace simmer::kernels::convolution {

/// A convolution through other ops of torch's, with changes of layout on the way in and out.
class Route : public ConvolutionPlan {
 public:
  static KernelSource source(const Convolution& conv);

  Route(Convolution conv, const Kernel& transpose)
      : ConvolutionPlan(std::move(conv)), transpose_(transpose) {}

 protected:
  /// `tensor` dense in one of the two layouts, cropped or filled up with zeros to `channels` if
  /// that is given. A view where no copy is needed.
  at::Tensor arranged(const at::Tensor& tensor, bool channels_last, Memory& memory,
                      std::optional<std::int64_t> channels = std::nullopt) const;
  /// The forward pass's input, arranged with channels last. The ops that compute it may write that
  /// copy themselves.
  at::Tensor incoming(const at::Tensor& input, Memory& memory,
                      std::optional<std::int64_t> channels = std::nullopt) const;

 private:
  Outputs convolve(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& third,
                   Memory& memory) const final;
  /// Of a tensor that is dense in the other layout. Only a channels-first copy takes a bias.
  at::Tensor transposed(const at::Tensor& tensor, bool channels_last, Memory& memory,
                        std::int64_t channels, const at::Tensor& bias = {}) const;

  /// Without the bias. Like the gradients, it may have any layout, and channels to spare.
  virtual at::Tensor forward(const at::Tensor& input, const at::Tensor& weight,
                             Memory& memory) const = 0;
  /// Those that are wanted of the input's and the weight's gradients.
  virtual Outputs backward(const at::Tensor& input, const at::Tensor& weight,
                           const at::Tensor& gradient, Memory& memory) const = 0;

  Kernel transpose_;
};

/// An implementation whose plans are routes.
class RouteImplementation : public JitImplementation {
 public:
  // Stock's libraries may add up a gradient with atomics.
  explicit RouteImplementation(std::string name)
      : JitImplementation(__FILE__,
                          {.name = std::move(name), .deterministic = false, .anchors = true}) {}

  std::string fingerprint() const final;
  Program program(const Case& c, const Configuration& configuration) const final;

 private:
  /// Gets only configurations that configurations() offers for the case.
  virtual std::unique_ptr<Plan> route(const Convolution& conv, const Kernel& transpose,
                                      const Configuration& configuration) const = 0;
};

}  // namespace simmer::kernels::convolution
