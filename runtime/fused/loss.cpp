#include "runtime/fused/loss.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <array>

#include "kernels/cross_entropy/plan.h"
#include "references/core/bypass.h"
#include "references/core/fused_operator.h"
#include "references/ops/cross_entropy.h"
#include "references/support/gradients.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using Pair = std::pair<Tensor, Tensor>;
using Saved = CrossEntropy::Saved;

/// Only a GPU's case can ask for an fp32 loss of 16-bit logits, as its autocast does.
Tensor as_the_tuned_op_takes(const Tensor& logits) {
  return logits.is_cuda() ? logits : logits.to(widened(logits.scalar_type()));
}

/// Undefined unless an implementation serves the call.
Tensor served(const Loss& loss, const Tensor& logits, const Tensor& labels, Saved saved) {
  const Tensor no_weights;
  const std::array inputs{&logits, &labels, &no_weights};
  if (!wants(backend_of(logits.device())) || at::areAnyTensorSubclassLike({logits, labels}) ||
      is_transformed(inputs) || c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer)) {
    return {};
  }
  const std::array<std::int64_t, 5> attributes{
      loss.reduction, loss.ignore_index, loss.smoothing > 0, logits.element_size() == 2,
      c10::GradMode::is_enabled() && logits.requires_grad()};
  const auto scalars = CrossEntropy::Scalars{loss.smoothing, saved, /*is_wide=*/true}.values();
  Outputs outputs;
  return serve(kCrossEntropy, {inputs, {}, attributes, scalars}, outputs) ? outputs[0] : Tensor();
}

/// Both undefined unless an implementation serves the call. Its graph is used up at once.
Pair served_with_gradient(const Loss& loss, const Tensor& logits, const Tensor& labels,
                          const Tensor& cotangent) {
  // Inside autograd.grad(), a node that is not part of that pass may skip its work.
  const auto* const needed_nodes = torch::autograd::get_current_graph_task_exec_info();
  if (needed_nodes != nullptr && !needed_nodes->empty()) {
    return {};
  }
  auto keys = c10::impl::tls_local_dispatch_key_set();
  keys.excluded_ = keys.excluded_ - c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  const c10::impl::ForceDispatchKeyGuard with_autograd(keys);
  const c10::AutoGradMode with_graph(true);
  // The job's saved-tensor hooks must stay in place, where they mark a checkpoint, but not run.
  const auto restore_hooks =
      c10::make_scope_exit([before = at::SavedTensorDefaultHooks::set_tracing(true)] {
        at::SavedTensorDefaultHooks::set_tracing(before);
      });
  const Tensor leaf = logits.detach().requires_grad_();
  const Tensor losses = served(loss, leaf, labels, Saved::kLogits);
  return losses.defined() ? Pair(losses.detach(), gradients_of(losses, cotangent, leaf).front())
                          : Pair();
}

/// In place where it can be, since the logits are large.
Pair plain_with_gradient(const Loss& loss, Tensor logits, const Tensor& labels,
                         const Tensor& cotangent) {
  const Bypass bypass;
  const Tensor ignored = labels.eq(loss.ignore_index);
  const Tensor places = labels.masked_fill(ignored, 0).unsqueeze(1);
  const double on_label = 1 - loss.smoothing;
  logits = logits.to(widened(logits.scalar_type()));
  logits = logits.log_softmax(1);
  Tensor losses = logits.gather(1, places).squeeze(1) * -on_label;
  if (loss.smoothing > 0) {
    losses -= logits.mean(1) * loss.smoothing;
  }
  Tensor gradient = logits.exp_();
  if (loss.smoothing > 0) {
    gradient -= loss.smoothing / static_cast<double>(logits.size(1));
  }
  gradient.scatter_(1, places, gradient.gather(1, places) - on_label);
  return {losses.masked_fill_(ignored, 0),
          gradient.mul_(cotangent.masked_fill(ignored, 0).unsqueeze(1))};
}

}  // namespace

Loss Loss::checked(const ArgumentCheck& check, const Tensor& rows, const Tensor& target,
                   std::int64_t ignore_index, std::string_view reduction, double smoothing) {
  check.on_device("target", target);
  check.expect_dtype(target.scalar_type() == at::kLong, "target", "int64", target.scalar_type());
  check.sized("target", target, rows.sym_sizes().slice(0, rows.dim() - 1), "all but the last of");
  check.expect(smoothing >= 0 && smoothing <= 1, "label_smoothing", "be from 0 to 1", smoothing);
  constexpr std::array<std::string_view, 3> kReductions{"none", "mean", "sum"};  // as ATen's are
  const auto* const found = std::ranges::find(kReductions, reduction);
  check.expect(found != kReductions.end(), "reduction", R"(be "mean", "sum" or "none")", reduction);
  return {ignore_index, found - kReductions.begin(), smoothing};
}

Tensor Loss::operator()(const Tensor& logits, const Tensor& labels) const {
  const NoAutocast no_autocast;
  // Hooks get what the plain definition saves, which is log-probabilities in fp32.
  const bool is_hooked =
      c10::GradMode::is_enabled() && logits.requires_grad() && kernels::has_saved_tensor_hooks();
  const Tensor input =
      is_hooked ? logits.to(widened(logits.scalar_type())) : as_the_tuned_op_takes(logits);
  const Saved unhooked = input.is_same(logits) ? Saved::kCopy : Saved::kLogits;
  const Saved saved = is_hooked ? Saved::kLogProbabilities : unhooked;
  if (Tensor loss = served(*this, input, labels, saved); loss.defined()) {
    kernels::save_operands_of(loss);
    return loss;
  }
  const Bypass bypass;  // the hook would offer the call a second time
  return at::cross_entropy_loss(input.to(widened(input.scalar_type())), labels, {}, reduction,
                                ignore_index, smoothing);
}

Pair Loss::with_gradient(Tensor logits, const Tensor& labels, const Tensor& cotangent) const {
  const at::ScalarType dtype = logits.scalar_type();
  logits = as_the_tuned_op_takes(logits);
  Pair results = served_with_gradient(*this, logits, labels, cotangent);
  if (!results.second.defined()) {
    results = plain_with_gradient(*this, std::move(logits), labels, cotangent);
  }
  return {results.first, results.second.to(dtype)};
}

void Loss::check_labels(const char* op, const Tensor& labels, std::int64_t classes) const {
  if (!labels.is_cpu() || at::isTensorSubclassLike(labels)) {
    return;
  }
  const Tensor dense = labels.resolve_neg().contiguous();
  for (const std::int64_t label : std::span(dense.const_data_ptr<std::int64_t>(), dense.numel())) {
    TORCH_CHECK_INDEX(label == ignore_index || (label >= 0 && label < classes), "simmer::", op,
                      ": expected target to hold classes from 0 to ", classes - 1,
                      " or ignore_index ", ignore_index, ", but got ", label);
  }
}

}  // namespace simmer::runtime
