#include "runtime/fused/leaf.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

#include "references/core/bypass.h"
#include "references/core/operands.h"
#include "references/core/registry.h"
#include "references/support/dtype_code.h"
#include "runtime/custom/signature.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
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

Outputs run(const Op& op, bool takes_views, Operands& operands) {
  const NoAutocast no_autocast;
  for (at::Tensor& input : operands.inputs) {
    if (input.defined() && !(takes_views && has_separate_dense_rows(input))) {
      input = input.contiguous();
    }
  }
  const Call call = operands.call();
  Outputs outputs;
  if (wants(backend_key_of(operands.inputs.front())) && serve(op, call, outputs)) {
    return outputs;
  }
  const Bypass bypass;  // the op is tuned as a whole, so its parts need not be
  return op.stock(call);
}

c10::OperatorHandle define(torch::Library& library, const Leaf::Definition& definition) {
  const Op& op = definition.op();
  const std::string name = "_" + op.name();
  const auto implement = [&](c10::DispatchKey key, Boxed::Body body) {
    library.impl(
        name.c_str(),
        torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Boxed>(
                                 op.attribute_names().size(), std::move(body)))));
  };
  library.def((name + definition.signature).c_str(), {at::Tag::pt2_compliant_tag});
  implement(c10::DispatchKey::CompositeExplicitAutograd, [definition](Operands& in) {
    return run(definition.op(), definition.takes_views, in);
  });
  implement(c10::DispatchKey::Meta,
            [fake = definition.fake](Operands& in) { return fake(in.call()); });
  library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::Autograd,
                                             torch::autograd::autogradNotImplementedFallback()));
  return c10::Dispatcher::singleton().findSchemaOrThrow(("simmer::" + name).c_str(), "");
}

}  // namespace

Leaf::Leaf(const Definition& definition)
    : op_(definition.op()),
      library_(torch::Library::FRAGMENT, "simmer", std::nullopt, __FILE__, __LINE__),
      handle_(define(library_, definition)) {
  Registry::built_in().add(op_);  // a build without CUDA has no implementation that would
  const Opened opened({.op = definition.op,
                       .entry = definition.entry,
                       .schema = op_.name() + definition.signature,
                       .example = definition.example,
                       .arguments = [this](const Call& call) { return arguments_of(call); }});
}

Outputs Leaf::operator()(const Call& call) const {
  if (c10::GradMode::is_enabled() || is_transformed(call.inputs)) {
    return plain(call);
  }
  Stack stack = arguments_of(call);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  handle_.callBoxed(stack);
  Outputs outputs;
  for (c10::IValue& output : stack) {
    outputs.push_back(output.isNone() ? at::Tensor() : std::move(output).toTensor());
  }
  return outputs;
}

Outputs Leaf::plain(const Call& call) const {
  const NoAutocast no_autocast;
  return op_.stock(call);
}

Stack Leaf::arguments_of(const Call& call) const {
  Stack stack;
  for (const at::Tensor* input : call.inputs) {
    stack.push_back(input->defined() ? c10::IValue(*input) : c10::IValue());
  }
  for (const std::int64_t attribute : call.attributes) {
    stack.push_back(argument_of(handle_.schema().arguments()[stack.size()], attribute));
  }
  const auto scalars = call.scalars.first(handle_.schema().arguments().size() - stack.size());
  stack.insert(stack.end(), scalars.begin(), scalars.end());
  return stack;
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

c10::DispatchKey backend_key_of(const at::Tensor& tensor) {
  if (tensor.is_cuda()) {
    return c10::DispatchKey::CUDA;
  }
  return tensor.is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::Undefined;
}

}  // namespace simmer::runtime
