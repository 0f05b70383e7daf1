#include "runtime/custom/added_implementation.h"

#include <ATen/EmptyTensor.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <limits>

#include "references/core/registry.h"
#include "runtime/custom/binary_fingerprint.h"
#include "runtime/custom/defined_op.h"
#include "runtime/custom/second_order.h"
#include "tuner/stats/log.h"
#include "tuner/trial/trial_context.h"

namespace simmer::runtime {
namespace {

constexpr std::size_t kMostCases = 16384;

std::int64_t gradients_in(const Case& c) {
  const auto attribute = gradient_attribute(*c.op);
  return attribute ? c.attributes[*attribute] : 0;
}

/// A case's operands without data. Scalars are no part of a case, so they are NaN.
Operands outline_of(const Case& c, std::int64_t gradient_bits) {
  constexpr std::size_t kMostScalars = 8;
  Operands operands;
  operands.attributes = c.attributes;
  operands.scalars.assign(kMostScalars, std::numeric_limits<double>::quiet_NaN());
  for (const TensorSpec& spec : c.inputs) {
    const bool needs_gradient = ((gradient_bits >> operands.inputs.size()) & 1) != 0;
    at::Tensor& input = operands.inputs.emplace_back();
    if (spec.defined()) {
      input = at::detail::empty_strided_meta(spec.sizes, spec.strides, spec.dtype);
      input.unsafeGetTensorImpl()->set_storage_offset(spec.alignment % kFullAlignment /
                                                      spec.element_size());
      input.set_requires_grad(needs_gradient);
    }
  }
  return operands;
}

/// An incoming gradient may be broadcast, permuted or misaligned, and its layout is no part of the
/// case. So a backward pass gets it as trials give it.
struct DenseGradients final : torch::autograd::FunctionPreHook {
  using Tensors = torch::autograd::variable_list;

  Tensors operator()(const Tensors& gradients) override {
    Tensors dense = gradients;
    for (at::Tensor& gradient : dense) {
      if (gradient.defined() && gradient.layout() == at::kStrided &&
          (!gradient.is_contiguous() ||
           gradient.storage_offset() * gradient.element_size() % kFullAlignment != 0)) {
        gradient = gradient.clone(at::MemoryFormat::Contiguous);
      }
    }
    return dense;
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& /*arguments*/) const override {}
};

}  // namespace

class AddedImplementation::FunctionPlan final : public Plan {
 public:
  FunctionPlan(const AddedImplementation& owner, const Op& op, std::shared_ptr<CaseSupport> known)
      : owner_(owner), op_(op), known_(std::move(known)) {}

  bool is_cold() const override {
    return owner_.definition_.function.is_python() && !known_->has_run;
  }

  Outputs run(const Call& call, Memory& /*memory*/) const override {
    const bool records_graph = op_.declaration().records_graph;
    const c10::AutoGradMode graph(records_graph && c10::GradMode::is_enabled());
    // Below autograd, autocast has had its say, and a trial runs without it.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(
        records_graph ? c10::DispatchKeySet() : c10::autocast_dispatch_keyset);
    const std::uint64_t first_node = at::sequence_number::peek();
    const Outputs outputs =
        owner_.definition_.function.tensors(owner_.overload_.arguments(call), is_cold());
    known_->has_run = true;
    TORCH_CHECK(outputs.size() == owner_.results_.value_or(outputs.size()), "returned ",
                outputs.size(), " tensors; expected ", owner_.results_.value_or(0));
    for (const at::Tensor& output : outputs) {
      if (output.defined() && output.grad_fn() && output.grad_fn()->sequence_nr() >= first_node) {
        output.grad_fn()->add_pre_hook(std::make_unique<DenseGradients>());
      }
    }
    return with_stocks_second_order(op_, call, outputs);
  }

 private:
  const AddedImplementation& owner_;
  const Op& op_;
  std::shared_ptr<CaseSupport> known_;
};

AddedImplementation::AddedImplementation(const Op& op, Traits traits, Definition definition)
    : Implementation(std::move(traits)),
      overload_(open_overload_of(op)),
      definition_(std::move(definition)) {
  require_name(name(), "an implementation");
  const c10::FunctionSchema schema = overload_.schema();
  const std::string title = c10::str(name(), " for ", schema);
  TORCH_CHECK_TYPE(definition_.function, title, " has no function");
  definition_.function.require_arity(schema.arguments().size(), title);
  definition_.predicate.require_arity(schema.arguments().size(), "the predicate of " + title);
  results_ = returns_list(schema) ? std::nullopt : std::optional(schema.returns().size());

  const auto* const defined = dynamic_cast<const DefinedOp*>(&op);
  is_of_defined_op_ = defined != nullptr;
  fingerprint_ =
      digest_of(c10::str(definition_.fingerprint, definition_.function.fingerprint(),
                         defined != nullptr ? defined->fingerprint() : "", this->traits().exact));
}

std::string AddedImplementation::find_objection(const Case& c) const {
  if (!definition_.unavailable.empty()) {
    return definition_.unavailable;
  }
  if (!c.destinations.empty()) {
    return "added implementations serve no out= or in-place calls";
  }
  if (!overload_.is_open(c)) {
    return "the op takes no added implementations with these arguments";
  }
  if (!definition_.backward && gradients_in(c) != 0) {
    return "it has no backward pass, and the call needs gradients";
  }
  if (!definition_.predicate) {
    return "";
  }
  try {
    Operands outline = outline_of(c, is_of_defined_op_ ? gradients_in(c) : 0);
    return definition_.predicate.test(overload_.arguments(outline.call()))
               ? ""
               : "its predicate declines these arguments";
  } catch (const tuner::Interrupted&) {
    throw;
  } catch (const std::exception& error) {
    const std::string why = "its predicate failed: " + log::summary(error);
    log::warn(name() + " does not serve " + c.op->name() + ": " + why);
    return why;
  }
}

std::shared_ptr<AddedImplementation::CaseSupport> AddedImplementation::support_of(
    const Case& c) const {
  const std::string key = c.device.str() + c.text();
  std::unique_lock lock(mutex_);
  if (const auto found = cases_.find(key); found != cases_.end()) {
    return found->second;
  }
  lock.unlock();  // the predicate may wait for Python's lock
  auto known = std::make_shared<CaseSupport>();
  try {
    known->objection = find_objection(c);
  } catch (const tuner::Interrupted& error) {
    known->objection = error.what();
    return known;
  }
  lock.lock();
  if (cases_.size() >= kMostCases) {
    cases_.clear();
  }
  return cases_.try_emplace(key, std::move(known)).first->second;
}

std::unique_ptr<Plan> AddedImplementation::prepare(const Case& c,
                                                   const Configuration& configuration,
                                                   Wait /*wait*/) const {
  auto known = support_of(c);
  return known->objection.empty() && configuration == Configuration()
             ? std::make_unique<FunctionPlan>(*this, *c.op, std::move(known))
             : nullptr;
}

const Overload& open_overload_of(const Op& op) {
  const Overloads& overloads = op.declaration().overloads;
  TORCH_CHECK_VALUE(!overloads.empty(), op.name(),
                    " takes no added implementations: it is no single operator");
  TORCH_CHECK_VALUE(!overloads.front()->schema().is_mutable(), op.name(),
                    " takes no added implementations: it writes to an argument");
  return *overloads.front();
}

std::string objection_of(const Implementation& implementation, const Case& c) {
  const auto& traits = implementation.traits();
  if (traits.device != kAnyDevice && traits.device != c.device.type()) {
    return "it runs on " + c10::DeviceTypeName(traits.device, true) + ", and the operands are on " +
           c.device.str();
  }
  if (c.exact && !traits.exact) {
    return "it is not exact, and SIMMER_NUMERICS is";
  }
  if (std::ranges::count(Registry::built_in().implementations(c), &implementation) > 0) {
    return "";
  }
  const auto has_unknown_dtype = [](const TensorSpec& spec) {
    return spec.defined() && dtype_name(spec.dtype).empty();
  };
  if (std::ranges::any_of(c.inputs, has_unknown_dtype) || !c.op->accepts(c)) {
    const auto* const defined = dynamic_cast<const DefinedOp*>(c.op);
    const std::string why = defined != nullptr ? defined->objection(c) : "";
    return why.empty() ? "the call is invalid, or its dtypes or layouts are left to stock" : why;
  }
  const auto* const added = dynamic_cast<const AddedImplementation*>(&implementation);
  const std::string why = added != nullptr ? added->objection(c) : "";
  return why.empty() ? "it does not support these dtypes, sizes or layouts" : why;
}

}  // namespace simmer::runtime
