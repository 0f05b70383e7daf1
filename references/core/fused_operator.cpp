#include "references/core/fused_operator.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

#include "references/core/bypass.h"
#include "references/core/dtype_code.h"
#include "references/core/operands.h"

namespace simmer {
namespace {

using torch::jit::Stack;

/// A dtype goes by its name in torch's Python module, since an IValue would make an integer of it.
c10::IValue argument_of(const c10::Argument& argument, std::int64_t attribute) {
  if (argument.type()->kind() == c10::TypeKind::BoolType) {
    return attribute != 0;
  }
  return attribute == 0
             ? c10::IValue()
             : c10::IValue(std::string(c10::getDtypeNames(dtype_of_code(attribute)).first));
}

std::int64_t attribute_of(const c10::IValue& argument) {
  if (!argument.isString()) {
    return !argument.isNone() && argument.toBool() ? 1 : 0;
  }
  const auto is_meant = [&](at::ScalarType dtype) {
    return dtype != at::ScalarType::Undefined &&
           c10::getDtypeNames(dtype).first == argument.toStringView();
  };
  return std::ranges::find_if(kCodedDtypes, is_meant) - kCodedDtypes.begin();
}

/// Takes the operator's arguments off the stack, and puts the results of `body` there.
class Boxed final : public c10::OperatorKernel {
 public:
  using Body = std::function<Outputs(Operands&)>;

  Boxed(std::size_t attributes, Body body) : attributes_(attributes), body_(std::move(body)) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet /*keys*/, Stack* stack) {
    const std::size_t count = handle.schema().arguments().size();
    std::span<const c10::IValue> arguments = std::span(*stack).last(count);
    Operands operands;
    for (; arguments.back().isDouble(); arguments = arguments.first(arguments.size() - 1)) {
      operands.scalars.insert(operands.scalars.begin(), arguments.back().toDouble());
    }
    for (const c10::IValue& input : arguments.first(arguments.size() - attributes_)) {
      operands.inputs.push_back(input.isNone() ? at::Tensor() : input.toTensor());
    }
    for (const c10::IValue& attribute : arguments.last(attributes_)) {
      operands.attributes.push_back(attribute_of(attribute));
    }
    torch::jit::drop(stack, count);
    for (at::Tensor& output : body_(operands)) {
      stack->emplace_back(std::move(output));
    }
  }

 private:
  std::size_t attributes_;
  Body body_;
};

bool has_separate_dense_rows(const at::Tensor& tensor) {
  return tensor.dim() > 0 && tensor.stride(-1) == 1 && std::ranges::count(tensor.strides(), 0) == 0;
}

class FusedOperator final : public Overload {
 public:
  FusedOperator(const std::string& schema, Layouts layouts, Outputs (*fake)(const Call&))
      : schema_(schema), layouts_(layouts), fake_(fake) {}

  std::string name() const override { return "simmer::_" + schema_.substr(0, schema_.find('(')); }
  c10::FunctionSchema schema() const override { return torch::jit::parseSchema(schema_); }

  Arguments arguments(const Call& call) const override {
    const std::vector<c10::Argument>& parameters = handle_->schema().arguments();
    Stack stack;
    for (const at::Tensor* input : call.inputs) {
      stack.push_back(boxed(*input));
    }
    for (const std::int64_t attribute : call.attributes) {
      stack.push_back(argument_of(parameters[stack.size()], attribute));
    }
    const auto scalars = call.scalars.first(parameters.size() - stack.size());
    stack.insert(stack.end(), scalars.begin(), scalars.end());
    return stack;
  }

  Outputs call(const Call& call) const override {
    Stack stack = arguments(call);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    handle_->callBoxed(stack);
    Outputs outputs;
    for (c10::IValue& output : stack) {
      outputs.push_back(output.isNone() ? at::Tensor() : std::move(output).toTensor());
    }
    return outputs;
  }

  void define(const Op& op) const override {
    static auto& library =
        *new torch::Library(torch::Library::FRAGMENT, "simmer", std::nullopt, __FILE__, __LINE__);
    const auto implement = [&](c10::DispatchKey key, torch::CppFunction function) {
      library.impl(name().c_str(), torch::dispatch(key, std::move(function)));
    };
    const auto kernel = [&](Boxed::Body body) {
      return torch::CppFunction::makeFromBoxedFunctor(
          std::make_unique<Boxed>(op.attribute_names().size(), std::move(body)));
    };
    library.def(("_" + schema_).c_str(), {at::Tag::pt2_compliant_tag});
    implement(c10::DispatchKey::CompositeExplicitAutograd,
              kernel([this, &op](Operands& operands) { return run(op, operands); }));
    implement(c10::DispatchKey::Meta,
              kernel([this](Operands& operands) { return fake_(operands.call()); }));
    implement(c10::DispatchKey::Autograd, torch::autograd::autogradNotImplementedFallback());
    handle_ = std::make_unique<c10::OperatorHandle>(
        c10::Dispatcher::singleton().findSchemaOrThrow(name().c_str(), ""));
  }

 private:
  Outputs run(const Op& op, Operands& operands) const {
    const NoAutocast no_autocast;
    for (at::Tensor& input : operands.inputs) {
      if (input.defined() && !(layouts_ == Layouts::kDenseRows && has_separate_dense_rows(input))) {
        input = input.contiguous();
      }
    }
    const Call call = operands.call();
    Outputs outputs;
    if (router.wants(backend_of(operands.inputs.front().device())) &&
        router.serve(op, call, outputs)) {
      return outputs;
    }
    const Bypass bypass;  // the op is tuned as a whole, so its parts need not be
    return op.stock(call);
  }

  std::string schema_;
  Layouts layouts_;
  Outputs (*fake_)(const Call&);
  mutable std::unique_ptr<c10::OperatorHandle> handle_;  // set as the library loads
};

}  // namespace

std::shared_ptr<const Overload> fused(const std::string& schema, Layouts layouts,
                                      Outputs (*fake)(const Call&)) {
  return std::make_shared<FusedOperator>(schema, layouts, fake);
}

Outputs run_pass(const Op& op, const Call& call) {
  return c10::GradMode::is_enabled() || is_transformed(call.inputs)
             ? run_plainly(op, call)
             : op.declaration().overloads.front()->call(call);
}

Outputs run_plainly(const Op& op, const Call& call) {
  const NoAutocast no_autocast;
  return op.stock(call);
}

bool is_transformed(std::span<const at::Tensor* const> tensors) {
  using c10::DispatchKey;
  using c10::impl::tls_is_dispatch_key_included;
  return tls_is_dispatch_key_included(DispatchKey::FuncTorchDynamicLayerFrontMode) ||
         tls_is_dispatch_key_included(DispatchKey::FuncTorchDynamicLayerBackMode) ||
         std::ranges::any_of(tensors, [](const at::Tensor* tensor) {
           return tensor->defined() &&
                  (tensor->key_set().has(DispatchKey::Batched) || tensor->_fw_grad(0).defined());
         });
}

}  // namespace simmer
