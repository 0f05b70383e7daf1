#include "references/cross_entropy.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/cross_entropy_loss_compositeimplicitautograd_dispatch.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/function.h>

#include <array>
#include <atomic>

#include "kernels/cross_entropy_plan.h"
#include "runtime/hooks/hooks.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using torch::autograd::variable_list;

constexpr std::int64_t kFewestLogits = 1 << 16;

/// Stock saves the log-probabilities, so a job may overwrite its logits before the backward pass.
/// We need the logits, and copy them if an op is about to. But a copy undoes the gain, and a
/// compiled kernel writes without an op. So stock serves until a backward pass has shown that the
/// job leaves them alone, and for good once one has shown that it does not.
class LogitsWatch final : public torch::autograd::FunctionPreHook {
 public:
  explicit LogitsWatch(const Tensor& logits)
      : version_(logits.unsafeGetTensorImpl()->version_counter()),
        version_in_forward_(version_.current_version()) {}

  static bool allows_fusion() { return seen_untouched_ && !seen_obstacle_; }

  variable_list operator()(const variable_list& gradients) override {
    (version_.current_version() == version_in_forward_ ? seen_untouched_ : seen_obstacle_) = true;
    return gradients;
  }

  // Compiled autograd cannot trace our node either.
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& /*arguments*/) const override {
    seen_obstacle_ = true;
  }

 private:
  static inline std::atomic<bool> seen_untouched_ = false;
  static inline std::atomic<bool> seen_obstacle_ = false;

  c10::VariableVersion version_;
  std::uint32_t version_in_forward_;
};

/// Such a call must be served the same way twice, whatever the watch learns in between.
bool may_be_checkpointed() {
  return !at::SavedTensorDefaultHooks::get_tls_state().stack.empty() ||
         torch::autograd::get_current_node() != nullptr;
}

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
  if (!has_gradient || LogitsWatch::allows_fusion() || may_be_checkpointed()) {
    // The CPU's autocast has already widened the operands; the GPU's acts inside the op.
    const bool autocast =
        logits.is_cuda() &&
        !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA) &&
        (logits.scalar_type() != at::kFloat ||
         (weight.defined() && weight.scalar_type() != at::kFloat));
    const std::array inputs{&logits, &target, &weight};
    const std::array<std::int64_t, 5> attributes{reduction, *ignored, smoothing > 0, autocast,
                                                 has_gradient};
    Outputs outputs;
    if (serve(cross_entropy_op(), {inputs, {}, attributes, std::span(&smoothing, 1)}, outputs)) {
      kernels::save_operands_of(outputs[0]);
      return std::move(outputs[0]);
    }
  }
  Tensor loss = stock();
  if (has_gradient && loss.grad_fn()) {
    loss.grad_fn()->add_pre_hook(std::make_unique<LogitsWatch>(logits));
  }
  return loss;
}

const Hooks kOnGpu(c10::DispatchKey::AutogradCUDA, [](torch::Library& aten) {
  aten.impl("cross_entropy_loss", TORCH_FN(cross_entropy<c10::DispatchKey::CUDA>));
});

const Hooks kOnCpu(c10::DispatchKey::AutogradCPU, [](torch::Library& aten) {
  aten.impl("cross_entropy_loss", TORCH_FN(cross_entropy<c10::DispatchKey::CPU>));
});

}  // namespace
}  // namespace simmer::runtime
