#include "kernels/attention/platform.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/native/transformers/cuda/sdp_utils.h>
#include <c10/core/InferenceMode.h>
#include <c10/cuda/CUDAGuard.h>

namespace simmer::kernels {
namespace {

/// A tensor without memory, which is all that torch's checks read.
at::Tensor stand_in(const TensorSpec& spec, c10::Device device, bool requires_grad) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), 0, c10::DataPtr(nullptr, device));
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CUDA),
      c10::scalarTypeToTypeMeta(spec.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(spec.sizes, spec.strides);
  tensor.set_requires_grad(requires_grad);
  return tensor;
}

// Torch also refuses a backend that the job has switched off just now, which at worst leaves a case
// to stock.
bool torch_accepts_on(c10::Device device, const BackendCall& call) {
  const c10::cuda::CUDAGuard guard(device);
  const c10::InferenceMode with_graph(false);
  const auto input = [&](int i) {
    return stand_in(call.inputs.at(i), guard.current_device(), i < call.gradients);
  };
  sdp::sdp_params params{.query = input(Attention::kQuery),
                         .key = input(Attention::kKey),
                         .value = input(Attention::kValue),
                         .dropout = 0,
                         .is_causal = call.causal};
  params.enable_gqa = params.query.size(Attention::kHeads) != params.key.size(Attention::kHeads);
  if (call.inputs[Attention::kMask].defined()) {
    params.attn_mask = input(Attention::kMask);
  }
  switch (call.backend) {
    case Attention::Backend::cudnn_attention:
      return sdp::can_use_cudnn_attention(params, false);
    case Attention::Backend::flash_attention:
      return sdp::can_use_flash_attention(params, false);
    default:
      return sdp::can_use_mem_efficient_attention(params, false);
  }
}

}  // namespace

AttentionPlatform AttentionPlatform::of(c10::Device device) {
  static const std::int64_t cudnn = at::detail::getCUDAHooks().versionRuntimeCuDNN();
  if (!at::hasCUDA()) {
    return {cudnn};
  }
  const cudaDeviceProp& gpu = *at::cuda::getDeviceProperties(device.index());
  return {cudnn, (gpu.major * 10) + gpu.minor,
          [device](const BackendCall& call) { return torch_accepts_on(device, call); }};
}

}  // namespace simmer::kernels
