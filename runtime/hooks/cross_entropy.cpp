#include "references/ops/cross_entropy.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/cross_entropy_loss_compositeimplicitautograd_dispatch.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <array>

#include "kernels/cross_entropy/plan.h"
#include "runtime/hooks/hooks.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using Saved = CrossEntropy::Saved;

constexpr std::int64_t kFewestLogits = 1 << 16;

bool is_ordinary(const Tensor& tensor) {
  return !tensor.defined() || (!at::isTensorSubclassLike(tensor) && !tensor.is_nested() &&
                               !tensor._fw_grad(0).defined());
}

/// On the CPU a bad label is an exception that the job may catch, and stock must raise it.
bool has_bad_cpu_label(const Tensor& target, std::int64_t classes, std::int64_t ignore_index) {
  if (!target.is_cpu() || target.scalar_type() != at::kLong || target.dim() != 1 ||
      target._is_zerotensor()) {
    return false;
  }
  const auto labels = target.accessor<const std::int64_t, 1>();
  for (std::int64_t i = 0; i < labels.size(0); ++i) {
    if (labels[i] != ignore_index && (labels[i] < 0 || labels[i] >= classes)) {
      return true;
    }
  }
  return false;
}

template <c10::DispatchKey kBackend>
Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const std::optional<Tensor>& optional_weight, std::int64_t reduction,
                     c10::SymInt ignore_index, double smoothing) {
  const auto stock = [&] {
    return at::compositeimplicitautograd::cross_entropy_loss_symint(
        logits, target, optional_weight, reduction, std::move(ignore_index), smoothing);
  };
  const Tensor weight = optional_weight.value_or(Tensor());
  const auto ignored = ignore_index.maybe_as_int();
  if (!wants(kBackend) || !logits.defined() || !target.defined() || !is_ordinary(logits) ||
      !is_ordinary(target) || !is_ordinary(weight) || logits.dim() != 2 ||
      !has_enough(logits.numel(), kFewestLogits) || logits.is_inference() || !ignored ||
      !(smoothing >= 0 && smoothing <= 1) || (weight.defined() && weight.requires_grad()) ||
      torch::autograd::AnomalyMode::is_enabled() ||
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer) ||
      has_bad_cpu_label(target, logits.size(1), *ignored)) {
    return stock();
  }

  const bool has_gradient = c10::GradMode::is_enabled() && logits.requires_grad();
  // The CPU's autocast has already widened the operands; the GPU's acts inside the op.
  const bool autocast = logits.is_cuda() &&
                        !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA) &&
                        (logits.scalar_type() != at::kFloat ||
                         (weight.defined() && weight.scalar_type() != at::kFloat));
  const std::array inputs{&logits, &target, &weight};
  const std::array<std::int64_t, 5> attributes{reduction, *ignored, smoothing > 0, autocast,
                                               has_gradient};
  const Saved saved = kernels::has_saved_tensor_hooks() ? Saved::kLogProbabilities : Saved::kCopy;
  const auto scalars = CrossEntropy::Scalars{smoothing, saved}.values();
  Outputs outputs;
  if (!serve(kCrossEntropy, {inputs, {}, attributes, scalars}, outputs)) {
    return stock();
  }
  kernels::save_operands_of(outputs[0]);
  return std::move(outputs[0]);
}

const Hooks kOnGpu(c10::DispatchKey::AutogradCUDA, [](torch::Library& aten) {
  aten.impl("cross_entropy_loss", TORCH_FN(cross_entropy<c10::DispatchKey::CUDA>));
});

const Hooks kOnCpu(c10::DispatchKey::AutogradCPU, [](torch::Library& aten) {
  aten.impl("cross_entropy_loss", TORCH_FN(cross_entropy<c10::DispatchKey::CPU>));
});

}  // namespace
}  // namespace simmer::runtime
