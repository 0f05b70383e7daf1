#include "kernels/cross_entropy/plan.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/where.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "references/core/bypass.h"
#include "references/support/rows.h"

namespace simmer::kernels {
namespace {

using torch::autograd::SavedVariable;
using torch::autograd::variable_list;
using Pass = CrossEntropyPasses::Pass;
using Saved = CrossEntropy::Saved;
using Tensors = std::array<at::Tensor, 3>;  // in the order of CrossEntropy::Input

struct Prepared {
  CrossEntropy problem;
  std::shared_ptr<const CrossEntropyPasses> passes;
  TensorSpec values;  // saved in place of the logits; the gradient has this layout too
  TensorSpec notes;   // a record for each row, and then the total weight

  CrossEntropyArguments arguments(const Tensors& operands, const at::Tensor& written_notes,
                                  const CrossEntropy::Scalars& scalars) const {
    const auto& [logits, target, weight] = operands;
    auto* const records = static_cast<RowRecord*>(written_notes.mutable_data_ptr());
    return {
        .logits = logits.const_data_ptr(),
        .target = static_cast<const long long*>(target.const_data_ptr()),
        .weight = weight.defined() ? weight.const_data_ptr() : nullptr,
        .records = records,
        .total_weight = &records[problem.rows()].max,
        .rows = problem.rows(),
        .row_stride = logits.stride(0),
        .target_stride = problem.target.strides[0],
        .ignore_index = problem.ignore_index,
        .columns = static_cast<int>(problem.columns()),
        .on_label = static_cast<float>(1 - scalars.smoothing),
        .spread = static_cast<float>(scalars.smoothing / static_cast<double>(problem.columns())),
        .is_wide = scalars.is_wide};
  }
};

at::Tensor total_weight_in(const at::Tensor& notes) { return notes.select(0, -1).select(0, 0); }

/// The backward pass in differentiable ops, as a function that compiled autograd can trace.
/// `arguments` come from Backward::stock_arguments().
variable_list by_stock_ops(const variable_list& cotangents,
                           const std::vector<c10::IValue>& arguments) {
  if (!cotangents[0].defined()) {
    return {at::Tensor()};
  }
  const Bypass bypass;
  auto next = arguments.begin();
  const at::Tensor& values = next++->toTensor();
  const at::Tensor labels = next++->toTensor().unsqueeze(1);
  const at::Tensor& weight = next++->toTensor();
  const at::Tensor& notes = next++->toTensor();
  const at::Tensor ignored = labels.eq(next++->toInt());
  const bool is_mean = next++->toBool();
  const double label_share = next++->toDouble();
  const double class_share = next++->toDouble();
  const auto field = [&](std::size_t offset) {
    return notes.slice(0, 0, -1).select(1, offset / sizeof(float)).unsqueeze(1);
  };

  at::Tensor scale = cotangents[0].to(at::kFloat).unsqueeze(-1);
  if (is_mean) {
    // With every label ignored the total is zero, which would put NaN in a second derivative.
    scale = scale / at::where(ignored, 1, total_weight_in(notes));
  }
  scale = at::where(ignored, 0, scale);
  const at::Tensor on_label = scale * label_share * field(offsetof(RowRecord, label_weight));
  const at::Tensor spread = scale * class_share;
  // Ignored rows were not saved. Their sums still tell in which of them stock has NaN.
  at::Tensor gradient = at::where(ignored, 0 / field(offsetof(RowRecord, sum)), values).softmax(1);
  if (class_share > 0) {
    gradient = gradient * (on_label + spread * field(offsetof(RowRecord, class_weights)));
    gradient = weight.defined() ? gradient.addcmul(spread, weight, -1) : gradient - spread;
  } else {
    gradient = gradient * on_label;
  }
  gradient = gradient.scatter_add(1, labels.masked_fill(ignored, 0), -on_label);
  return {gradient.to(values.scalar_type())};
}

class Backward final : public torch::autograd::Node {
 public:
  /// The first of `operands` stands in for `logits`.
  Backward(std::shared_ptr<const Prepared> prepared, const at::Tensor& logits, Tensors operands,
           at::Tensor notes, CrossEntropy::Scalars scalars, Memory& memory)
      : Node(torch::autograd::collect_next_edges(logits)),
        prepared_(std::move(prepared)),
        unsaved_(std::move(operands)),
        notes_(std::move(notes)),
        scalars_(scalars),
        is_private_(scalars.saved != Saved::kLogits),
        trial_memory_(dynamic_cast<TorchMemory*>(&memory) == nullptr ? &memory : nullptr),
        host_(memory.host) {}

  std::string name() const override { return "SimmerCrossEntropyBackward"; }

  void save_operands() {
    const auto [values, target, weight] = std::exchange(unsaved_, {});
    is_private_ = is_private_ && !has_saved_tensor_hooks();
    Slots tensors{values, {}, target, weight};
    if (scalars_.saved == Saved::kLogProbabilities) {
      complete_as_stock(tensors);
    }
    std::ranges::transform(tensors, saved_.begin(),
                           [](const at::Tensor& tensor) { return SavedVariable(tensor, false); });
  }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    release();
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& key) const override {
    TORCH_CHECK(notes_.defined(), torch::autograd::ERR_BACKWARD_TWICE);
    key.collect(saved_, false);
    key.collect(notes_);
    for (const c10::IValue& constant : constants()) {
      key.collect(constant, /*nested=*/true);
    }
  }

  variable_list apply_with_saved(const variable_list& cotangents,
                                 torch::dynamo::autograd::SwapSavedVariables& proxies) override {
    namespace compiled = torch::dynamo::autograd;
    proxies.before(saved_);
    proxies.before(notes_);
    const std::vector<c10::IValue> arguments = stock_arguments(unpack());
    std::vector<at::TypePtr> schema;
    schema.reserve(arguments.size());
    for (const c10::IValue& argument : arguments) {
      schema.emplace_back(argument.isTensor() ? at::TensorType::get() : argument.type());
    }
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string function = compiler->bind_function(
        proxies.get_py_compiler(), name(), by_stock_ops, schema, /*is_custom_function=*/true);
    using Metadata = std::vector<std::optional<torch::autograd::InputMetadata>>;
    variable_list gradients = compiler->call_function(
        proxies.get_py_compiler(), "apply_functional", function, cotangents, arguments,
        compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
    proxies.after(saved_);
    proxies.after(notes_);
    return gradients;
  }

 private:
  /// What stock's nodes save, in their order. We need only the values, the target and the weight.
  enum Slot : std::uint8_t {
    kValues,
    kWideValues,
    kTarget,
    kWeight,
    kTotalWeight,
    kWeightRow,
    kIgnored,
    kSmoothingDivisor,
    kSlots
  };
  using Slots = std::array<at::Tensor, kSlots>;

  /// Stock may recompute a checkpoint that we ran, or the reverse: a dispatch mode or anomaly
  /// detection around the backward pass is enough. Each must then find what it would have saved.
  void complete_as_stock(Slots& tensors) const {
    const CrossEntropy& problem = prepared_->problem;
    const at::ScalarType wide = problem.loss.dtype;
    const at::Tensor weight = tensors[kWeight];
    tensors[kWideValues] = tensors[kValues].to(wide);
    tensors[kWeight] = weight.defined() ? weight.to(wide) : weight;
    tensors[kTotalWeight] = total_weight_in(notes_).to(wide, false, true);
    if (!problem.is_smoothed) {
      return;
    }
    tensors[kWeightRow] = weight.defined() ? weight.unsqueeze(0) : weight;
    tensors[kIgnored] = tensors[kTarget].eq(problem.ignore_index);
    if (problem.is_mean()) {
      tensors[kSmoothingDivisor] =
          weight.defined() ? tensors[kTotalWeight] : tensors[kIgnored].logical_not().sum();
    }
  }

  variable_list apply(variable_list&& cotangents) override {
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK(notes_.defined(), torch::autograd::ERR_BACKWARD_TWICE);
    Tensors operands = unsaved_[0].defined() ? unsaved_ : unpack();
    if (at::Tensor& weight = operands[CrossEntropy::kWeight]; weight.defined()) {
      weight = weight.to(prepared_->problem.weight.dtype);
    }
    if (cotangents[0].defined() && suit_kernel(operands, cotangents[0])) {
      return {by_kernel(operands, cotangents[0])};
    }
    if (c10::GradMode::is_enabled()) {
      // Softmax ignores a shift of its row, so log-probabilities can take the logits' history too.
      operands[0] = operands[0].variable_data();
      torch::autograd::impl::set_gradient_edge(operands[0], next_edge(0));
    }
    return by_stock_ops(cotangents, stock_arguments(operands));
  }

  Tensors unpack() const {
    // Hooks that offload expect to be asked for all that they took.
    for (const Slot slot : {kSmoothingDivisor, kIgnored, kWeightRow, kTotalWeight, kWideValues}) {
      saved_[slot].unpack();
    }
    return {saved_[kValues].unpack(), saved_[kTarget].unpack(), saved_[kWeight].unpack()};
  }

  void release() {
    for (SavedVariable& saved : saved_) {
      saved.reset_data();
    }
    unsaved_ = {};
    notes_.reset();
  }

  std::vector<c10::IValue> constants() const {
    const CrossEntropy& problem = prepared_->problem;
    return {problem.ignore_index, problem.is_mean(), 1 - scalars_.smoothing,
            scalars_.smoothing / static_cast<double>(problem.columns())};
  }

  std::vector<c10::IValue> stock_arguments(const Tensors& operands) const {
    std::vector<c10::IValue> arguments = constants();
    arguments.insert(arguments.begin(), {operands[0], operands[1], operands[2], notes_});
    return arguments;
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
           is_as_before(operands[CrossEntropy::kLogits], prepared_->values) &&
           is_as_before(operands[CrossEntropy::kTarget], problem.target) &&
           is_as_before(operands[CrossEntropy::kWeight], problem.weight);
  }

  at::Tensor by_kernel(const Tensors& operands, const at::Tensor& cotangent) {
    const c10::DeviceGuard guard(notes_.device());
    TorchMemory torch_memory(notes_.device());
    torch_memory.host = host_;
    const bool is_last_use =
        trial_memory_ != nullptr || !torch::autograd::get_current_graph_task_keep_graph();
    const bool in_place = is_private_ && is_last_use;
    const auto pass = [&](Memory& memory) -> Outputs {
      const at::Tensor result = in_place ? operands[0] : memory.output(prepared_->values);
      prepared_->passes->backward(
          prepared_->arguments(operands, notes_, scalars_), cotangent.const_data_ptr(),
          cotangent.dim() == 0 ? 0 : cotangent.stride(0), result.mutable_data_ptr());
      return {at::Tensor(), result};  // in its place among the results of Op::exercise()
    };
    const std::array<const at::Tensor*, 5> used{operands.data(), &operands[1], &operands[2],
                                                &notes_, &cotangent};
    at::Tensor gradient = prepared_->passes->offer(
        Pass::kBackward, {used}, trial_memory_ != nullptr ? *trial_memory_ : torch_memory, pass)[1];
    if (in_place) {
      release();
    }
    return gradient;
  }

  std::shared_ptr<const Prepared> prepared_;
  Tensors unsaved_;
  std::vector<SavedVariable> saved_ = std::vector<SavedVariable>(kSlots);
  at::Tensor notes_;
  CrossEntropy::Scalars scalars_;
  bool is_private_;       // nobody else has seen the saved values
  Memory* trial_memory_;  // outlives the trial's backward pass, so it can fence the gradient too
  chain::Host* host_;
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
      : prepared_(std::make_shared<const Prepared>(std::move(prepared))) {}

  Outputs run(const Call& call, Memory& memory) const override {
    const CrossEntropy& problem = prepared_->problem;
    const at::Tensor& logits = *call.inputs[CrossEntropy::kLogits];
    Tensors operands{logits, *call.inputs[1], *call.inputs[2]};
    auto scalars = CrossEntropy::Scalars::of(call.scalars);
    if (scalars.saved == Saved::kLogits && !rows::is_like_new(problem.logits)) {
      scalars.saved = Saved::kCopy;
    }
    at::Tensor loss;
    at::Tensor notes;
    prepared_->passes->offer(Pass::kForward, call, memory, [&](Memory& given) {
      loss = given.output(problem.loss);
      notes = given.output(prepared_->notes);
      const CrossEntropyArguments arguments = prepared_->arguments(operands, notes, scalars);
      CrossEntropySaves saves{};
      if (problem.has_gradient && scalars.saved != Saved::kLogits) {
        operands[0] = given.output(prepared_->values);
        (scalars.saved == Saved::kCopy ? saves.copy : saves.log_probabilities) =
            operands[0].mutable_data_ptr();
      }
      prepared_->passes->forward(arguments, saves, loss.mutable_data_ptr(), given);
      return Outputs();
    });
    // A trial's outputs are views, and autograd would tie their history to their base.
    if (loss.is_view()) {
      loss = loss.variable_data();
    }
    if (problem.has_gradient) {
      torch::autograd::create_gradient_edge(
          loss,
          make_backward(prepared_, logits, std::move(operands), std::move(notes), scalars, memory));
    }
    return {loss};
  }

 private:
  std::shared_ptr<const Prepared> prepared_;
};

}  // namespace

std::unique_ptr<Plan> make_cross_entropy_plan(const Case& c,
                                              std::shared_ptr<const CrossEntropyPasses> passes) {
  const CrossEntropy problem(c);
  return std::make_unique<CrossEntropyPlan>(Prepared{
      problem, std::move(passes),
      TensorSpec::contiguous(problem.logits.dtype, problem.logits.sizes),
      TensorSpec::contiguous(at::kFloat, {problem.rows() + 1, sizeof(RowRecord) / sizeof(float)})});
}

bool has_saved_tensor_hooks() {
  return !at::SavedTensorDefaultHooks::get_tls_state().stack.empty();
}

void save_operands_of(const at::Tensor& loss) {
  if (auto* const node = dynamic_cast<Backward*>(loss.grad_fn().get())) {
    node->save_operands();
  }
}

}  // namespace simmer::kernels
