#include "kernels/cross_entropy_plan.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <array>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

#include "kernels/kept_tensor.h"
#include "references/bypass.h"

namespace simmer::kernels {
namespace {

using torch::autograd::variable_list;
using Tensors = std::array<at::Tensor, 3>;  // in the order of CrossEntropy::Input

struct Prepared {
  CrossEntropy problem;
  std::shared_ptr<const CrossEntropyPasses> passes;

  /// A record for each row, and then the divisor.
  TensorSpec notes_spec() const {
    return TensorSpec::contiguous(at::kFloat,
                                  {problem.rows() + 1, sizeof(RowRecord) / sizeof(float)});
  }

  CrossEntropyArguments arguments(const Tensors& operands, const at::Tensor& notes,
                                  double smoothing) const {
    const auto& [logits, target, weight] = operands;
    auto* const records = static_cast<RowRecord*>(notes.mutable_data_ptr());
    return {.logits = logits.const_data_ptr(),
            .target = static_cast<const long long*>(target.const_data_ptr()),
            .weight = weight.defined() ? weight.const_data_ptr() : nullptr,
            .records = records,
            .divisor = &records[problem.rows()].max,
            .rows = problem.rows(),
            .row_stride = problem.logits.strides[0],
            .target_stride = problem.target.strides[0],
            .ignore_index = problem.ignore_index,
            .columns = static_cast<int>(problem.columns()),
            .on_label = static_cast<float>(1 - smoothing),
            .spread = static_cast<float>(smoothing / static_cast<double>(problem.columns()))};
  }
};

class Backward final : public torch::autograd::Node {
 public:
  Backward(std::shared_ptr<const Prepared> prepared, Tensors operands, at::Tensor notes,
           double smoothing, Memory& memory)
      : Node(torch::autograd::collect_next_edges(operands[CrossEntropy::kLogits])),
        prepared_(std::move(prepared)),
        unsaved_(std::move(operands)),
        notes_(std::move(notes)),
        smoothing_(smoothing),
        trial_memory_(dynamic_cast<TorchMemory*>(&memory) == nullptr ? &memory : nullptr) {}

  std::string name() const override { return "SimmerCrossEntropyBackward"; }

  /// Stock saves the log-probabilities instead of the logits, so the job may overwrite those.
  void save_operands() {
    Tensors operands = std::exchange(unsaved_, {});
    at::Tensor& logits = operands[CrossEntropy::kLogits];
    if (at::SavedTensorDefaultHooks::get_tls_state().stack.empty()) {
      kept_logits_.emplace(std::exchange(logits, {}));
    } else {
      logits = as_logits(copy_in_same_layout(logits));  // nobody can tell what a hook holds on to
    }
    for (std::size_t i = 0; i < operands.size(); ++i) {
      saved_[i] = torch::autograd::SavedVariable(operands[i], false);
    }
  }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (auto& saved : saved_) {
      saved.reset_data();
    }
    kept_logits_.reset();
    notes_.reset();
  }

 private:
  /// Gives them the history of the logits, for second derivatives.
  at::Tensor as_logits(at::Tensor values) const {
    torch::autograd::impl::set_gradient_edge(values, next_edge(0));
    return values;
  }

  at::Tensor saved_logits() const {
    if (!kept_logits_) {
      return saved_[CrossEntropy::kLogits].unpack();
    }
    at::Tensor values = kept_logits_->get();
    TORCH_CHECK(values.defined(),
                "simmer: the logits of cross_entropy were modified in place or freed, by something "
                "other than a torch op, before its backward pass, which needs them. Modify a copy, "
                "or set SIMMER_FORCE=cross_entropy_loss=stock");
    return as_logits(std::move(values));
  }

  variable_list apply(variable_list&& cotangents) override {
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK(notes_.defined(), torch::autograd::ERR_BACKWARD_TWICE);
    const at::Tensor& cotangent = cotangents[0];
    if (!cotangent.defined()) {
      return {at::Tensor()};
    }
    const Tensors operands = unsaved_[CrossEntropy::kLogits].defined()
                                 ? unsaved_
                                 : Tensors{saved_logits(), saved_[1].unpack(), saved_[2].unpack()};
    return {suit_kernel(operands, cotangent) ? by_kernel(operands, cotangent)
                                             : by_stock_ops(operands, cotangent)};
  }

  /// A saved-tensor hook may hand back another layout, and vmap brings batched cotangents.
  bool suit_kernel(const Tensors& operands, const at::Tensor& cotangent) const {
    const CrossEntropy& problem = prepared_->problem;
    const auto is_plain = [&](const at::Tensor& tensor) {
      return !at::isTensorSubclassLike(tensor) && !tensor.is_neg() && tensor.has_storage() &&
             tensor.storage().data() != nullptr && tensor.device() == notes_.device() &&
             !tensor._fw_grad(0).defined();
    };
    const auto is_as_before = [&](const at::Tensor& tensor, const TensorSpec& spec) {
      return (!tensor.defined() || is_plain(tensor)) && TensorSpec::of(tensor) == spec;
    };
    return !c10::GradMode::is_enabled() && is_plain(cotangent) &&
           cotangent.scalar_type() == problem.loss.dtype &&
           cotangent.sizes() == c10::IntArrayRef(problem.loss.sizes) &&
           is_as_before(operands[CrossEntropy::kLogits], problem.logits) &&
           is_as_before(operands[CrossEntropy::kTarget], problem.target) &&
           is_as_before(operands[CrossEntropy::kWeight], problem.weight);
  }

  at::Tensor by_kernel(const Tensors& operands, const at::Tensor& cotangent) const {
    const TensorSpec& logits = prepared_->problem.logits;
    const c10::DeviceGuard guard(notes_.device());
    TorchMemory torch_memory(notes_.device());
    Memory& memory = trial_memory_ != nullptr ? *trial_memory_ : torch_memory;
    at::Tensor gradient = memory.output(TensorSpec::contiguous(logits.dtype, logits.sizes));
    prepared_->passes->backward(
        prepared_->arguments(operands, notes_, smoothing_), cotangent.const_data_ptr(),
        cotangent.dim() == 0 ? 0 : cotangent.stride(0), gradient.mutable_data_ptr());
    return gradient;
  }

  at::Tensor by_stock_ops(const Tensors& operands, const at::Tensor& cotangent) const {
    const Bypass bypass;
    const CrossEntropy& problem = prepared_->problem;
    const auto& [logits, target, weight] = operands;
    const at::Tensor wide = cotangent.to(at::kFloat);
    // With every label ignored the divisor is zero, which would put NaN in a second derivative.
    const at::Tensor divisor = notes_.select(0, -1).select(0, 0);
    const auto [predicted, wanted] = problem.gradient_terms(
        logits, target, class_weights_of(logits, weight, at::kFloat),
        problem.is_mean() ? wide / divisor.masked_fill(target.eq(problem.ignore_index), 1) : wide,
        smoothing_);
    return (predicted - wanted).to(problem.logits.dtype);
  }

  std::shared_ptr<const Prepared> prepared_;
  Tensors unsaved_;
  std::array<torch::autograd::SavedVariable, 3> saved_;
  std::optional<KeptTensor> kept_logits_;
  at::Tensor notes_;
  double smoothing_;
  Memory* trial_memory_;  // outlives the trial's backward pass, so it can fence the gradient too
};

/// Torch 2.11 holds its nodes by shared pointers with a deleter of its own, later ones intrusively.
template <typename Pointer = decltype(torch::autograd::Edge::function), typename... Arguments>
Pointer make_backward(Arguments&&... arguments) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    return Pointer(new Backward(std::forward<Arguments>(arguments)...),
                   [](auto* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Backward>(std::forward<Arguments>(arguments)...);
  }
}

class CrossEntropyPlan final : public Plan {
 public:
  explicit CrossEntropyPlan(Prepared prepared)
      : prepared_(std::make_shared<const Prepared>(std::move(prepared))),
        notes_(prepared_->notes_spec()) {}

  Outputs run(const Call& call, Memory& memory) const override {
    Tensors operands{*call.inputs[0], *call.inputs[1], *call.inputs[2]};
    const double smoothing = call.scalars[0];
    // A trial's outputs are views, and autograd would tie their history to their base.
    at::Tensor loss = memory.output(prepared_->problem.loss);
    if (loss.is_view()) {
      loss = loss.variable_data();
    }
    at::Tensor notes = memory.output(notes_);
    prepared_->passes->forward(prepared_->arguments(operands, notes, smoothing),
                               loss.mutable_data_ptr(), memory);
    if (prepared_->problem.has_gradient) {
      torch::autograd::create_gradient_edge(
          loss, make_backward(prepared_, std::move(operands), std::move(notes), smoothing, memory));
    }
    return {loss};
  }

 private:
  std::shared_ptr<const Prepared> prepared_;
  TensorSpec notes_;
};

}  // namespace

std::unique_ptr<Plan> make_cross_entropy_plan(const Case& c,
                                              std::shared_ptr<const CrossEntropyPasses> passes) {
  return std::make_unique<CrossEntropyPlan>(Prepared{CrossEntropy(c), std::move(passes)});
}

void save_operands_of(const at::Tensor& loss) {
  if (auto* const node = dynamic_cast<Backward*>(loss.grad_fn().get())) {
    node->save_operands();
  }
}

}  // namespace simmer::kernels
