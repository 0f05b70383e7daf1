// A new op with a CUDA kernel. Without a GPU, its reference serves.

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/randn.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <simmer/control.h>
#include <simmer/custom.h>
#include <torch/csrc/autograd/custom_function.h>

#include <iostream>

#include "cuda_op_kernels.cuh"

namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

Tensor reference(const Tensor& x, double scale) { return scale * x / (1 + x.abs()); }

/// Launches on the current stream, which in a trial is not the job's.
struct Softsign : torch::autograd::Function<Softsign> {
  static Tensor forward(AutogradContext* context, const Tensor& x, double scale) {
    context->save_for_backward({x});
    context->saved_data["scale"] = scale;
    Tensor out = at::empty_like(x);
    softsign_forward(x.const_data_ptr<float>(), scale, out.mutable_data_ptr<float>(), x.numel(),
                     c10::cuda::getCurrentCUDAStream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const Tensor x = context->get_saved_variables()[0];
    const Tensor dx = at::empty_like(x);
    softsign_backward(grads[0].const_data_ptr<float>(), x.const_data_ptr<float>(),
                      context->saved_data["scale"].toDouble(), dx.mutable_data_ptr<float>(),
                      x.numel(), c10::cuda::getCurrentCUDAStream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return {dx, Tensor()};
  }
};

bool fits(const Tensor& x, double /*scale*/) {
  return x.scalar_type() == at::kFloat && x.is_contiguous();
}

}  // namespace

int main() try {
  const simmer::CustomOp softsign("softsign(Tensor x, float scale) -> Tensor", reference);
  simmer::add_implementation(
      "softsign", "kernel", [](const Tensor& x, double scale) { return Softsign::apply(x, scale); },
      {.device = at::kCUDA, .supports = fits});

  const bool has_gpu = at::hasCUDA();
  const Tensor x =
      at::randn({has_gpu ? 8192 : 64, 4096}, has_gpu ? at::kCUDA : at::kCPU).requires_grad_();
  for (const simmer::Outcome& outcome : simmer::benchmark([&] { softsign(x, 2); })) {
    std::cout << outcome.implementation << ": " << outcome.verdict << ", " << outcome.device_us
              << " us " << outcome.reason << '\n';
  }

  // A job just calls the op. Simmer tunes it in the background, or here at once.
  softsign(x, 2).sum().backward();
  simmer::wait_until_idle();
  std::cout << "cases tuned: " << simmer::counter("cases_tuned") << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
