#include "references/ops/attention.h"

#include <ATen/Context.h>
#include <ATen/SequenceNumber.h>
#include <ATen/ops/_fused_sdp_choice_cuda_dispatch.h>
#include <ATen/ops/scaled_dot_product_attention_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/scaled_dot_product_attention_ops.h>
#include <c10/core/AutogradState.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "runtime/hooks/hooks.h"
#include "runtime/runtime.h"
#include "runtime/serve/autograd_state.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using Backend = Attention::Backend;

/// Torch starts with one order, and changes to the other where it prefers cuDNN.
bool has_default_priorities() {
  constexpr std::array kFlashFirst{Backend::flash_attention, Backend::efficient_attention,
                                   Backend::math, Backend::cudnn_attention};
  constexpr std::array kCudnnFirst{Backend::cudnn_attention, Backend::flash_attention,
                                   Backend::efficient_attention, Backend::math};
  const auto order = at::globalContext().sDPPriorityOrder();
  return std::equal(kFlashFirst.begin(), kFlashFirst.end(), order.begin()) ||
         std::equal(kCudnnFirst.begin(), kCudnnFirst.end(), order.begin());
}

/// A recomputation must save what its first run did, so it gets that run's answer: a job may watch
/// its backward pass alone.
bool is_watched() {
  using History = NodeHistory<bool>;
  static auto* const directory = new ThreadDirectory<History>;
  thread_local std::shared_ptr<History> history;  // null until this thread is first watched
  thread_local bool was_watched = false;

  bool answer = c10::impl::dispatch_mode_enabled() || torch::autograd::AnomalyMode::is_enabled();
  if (const auto node = torch::autograd::get_current_node(); node && hooks_depth() > 0) {
    const auto first_run = directory->find(node->thread_id());
    answer = first_run && first_run->at(node->sequence_nr());
  }
  if (std::exchange(was_watched, answer) != answer) {
    if (!history) {
      history = std::make_shared<History>(false);
      directory->add(at::RecordFunction::currentThreadId(), history);
    }
    history->note(at::sequence_number::peek(), answer);
  }
  return answer;
}

/// Older torches have no such setting.
bool asks_for_flash_attention_3(const auto& context) {
  if constexpr (requires { context.userEnabledFA3SDP(); }) {
    return context.userEnabledFA3SDP();
  } else {
    return false;
  }
}

/// Whether the user has made the choice, or is watching the ops that the composite calls.
bool is_left_to_stock() {
  const at::Context& context = at::globalContext();
  return !has_default_priorities() || asks_for_flash_attention_3(context) ||
         Attention::has_overridden_backend() || context.deterministicAlgorithms() ||
         c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode) ||
         is_watched();
}

bool is_plain(const Tensor& tensor, const Tensor& query) {
  return tensor.defined() && is_plain_on_gpu(tensor) && tensor.device() == query.device() &&
         tensor.numel() > 0;
}

/// A reentrant checkpoint runs its first pass without a graph, and that must be the same case as
/// its second.
int gradients_of(std::span<const Tensor* const> inputs) {
  const c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const auto needs_one = [&](const Tensor* input) {
    return state.get_grad_mode() && input->defined() && input->requires_grad();
  };
  if (needs_one(inputs[Attention::kMask])) {
    return 4;
  }
  return is_in_custom_function() || std::ranges::any_of(inputs, needs_one) ? 3 : 0;
}

bool served(const Tensor& query, const Tensor& key, const Tensor& value,
            const std::optional<Tensor>& mask, double dropout, bool causal,
            std::optional<double> scale, bool may_group, Outputs& outputs) {
  const auto is_operand = [&](const Tensor& tensor) {
    return is_plain(tensor, query) && tensor.dim() == 4 && tensor.dtype() == query.dtype();
  };
  // Only calls with a mask have an implementation that drops out.
  const bool is_rate_served = dropout == 0 || (mask && dropout > 0 && dropout < 1);
  if (!is_rate_served || !wants(c10::DispatchKey::CUDA) || !is_operand(query) || !is_operand(key) ||
      !is_operand(value) || (mask && !(is_plain(*mask, query) && mask->dim() >= 2)) ||
      (!may_group && query.size(Attention::kHeads) != key.size(Attention::kHeads)) ||
      is_left_to_stock()) {
    return false;
  }
  const std::array scalars{scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1)))),
                           dropout};
  // Some backends scale their scores after they have hidden them with -∞.
  const auto factor = static_cast<float>(scalars[Attention::kScale]);
  if (!(factor > 0 && std::isnormal(factor))) {
    return false;
  }
  // A job that replays a pass from a saved generator state, as checkpoints and gradient caches do,
  // needs stock's mask both times. Simmer can draw only that of the math backend.
  const std::int64_t stock =
      at::cuda::_fused_sdp_choice(query, key, value, mask, dropout, causal, scale, may_group);
  if (dropout != 0 && static_cast<Backend>(stock) != Backend::math) {
    return false;
  }
  const Tensor none;
  const std::array inputs{&query, &key, &value, mask ? &*mask : &none};
  const Attention::Attributes attributes{
      static_cast<int>(causal),       static_cast<int>(dropout != 0), gradients_of(inputs), stock,
      Attention::disabled_backends(), Attention::math_mode()};
  return serve(kAttention, {inputs, {}, attributes, scalars}, outputs);
}

Tensor above_autograd(const Tensor& query, const Tensor& key, const Tensor& value,
                      const std::optional<Tensor>& mask, double dropout, bool causal,
                      std::optional<double> scale, bool may_group) {
  Outputs outputs;
  return served(query, key, value, mask, dropout, causal, scale, may_group, outputs)
             ? std::move(outputs[0])
             : at::compositeimplicitautograd::scaled_dot_product_attention(
                   query, key, value, mask, dropout, causal, scale, may_group);
}

/// Inference mode skips autograd's keys, so there the call arrives whole at BackendSelect.
Tensor without_autograd(c10::DispatchKeySet keys, const Tensor& query, const Tensor& key,
                        const Tensor& value, const std::optional<Tensor>& mask, double dropout,
                        bool causal, std::optional<double> scale, bool may_group) {
  Outputs outputs;
  return c10::InferenceMode::is_enabled() &&
                 served(query, key, value, mask, dropout, causal, scale, may_group, outputs)
             ? std::move(outputs[0])
             : at::_ops::scaled_dot_product_attention::redispatch(
                   below_hook(keys), query, key, value, mask, dropout, causal, scale, may_group);
}

const Hooks kTrainingHooks(c10::DispatchKey::AutogradCUDA, [](torch::Library& aten) {
  aten.impl("scaled_dot_product_attention", TORCH_FN(above_autograd));
});

const Hooks kInferenceHooks(c10::DispatchKey::BackendSelect, [](torch::Library& aten) {
  aten.impl("scaled_dot_product_attention", TORCH_FN(without_autograd));
});

}  // namespace
}  // namespace simmer::runtime
