#include "runtime/custom/fp64.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <algorithm>

namespace simmer::runtime {
namespace {

// C++ has no modes, so this is an autocast to fp64, under the key of a device that Simmer never
// meets.
constexpr c10::DispatchKey kKey = c10::DispatchKey::AutocastIPU;

/// Eight bits and fewer quantise, which is part of what an op means.
at::ScalarType in_fp64(at::ScalarType dtype) {
  if (dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16) {
    return at::kDouble;
  }
  return c10::isComplexType(dtype) ? at::kComplexDouble : dtype;
}

bool is_dtype(const c10::Argument& parameter) {
  const auto optional = parameter.real_type()->cast<c10::OptionalType>();
  return (optional ? optional->getElementType() : parameter.real_type())->kind() ==
         c10::TypeKind::ScalarTypeType;
}

void widen(const c10::Argument& parameter, c10::IValue& value) {
  if (is_dtype(parameter) && !value.isNone()) {
    value = in_fp64(value.toScalarType());
  } else if (value.isTensor() && value.toTensor().defined() && parameter.alias_info() == nullptr) {
    value = value.toTensor().to(in_fp64(value.toTensor().scalar_type()));
  }
}

void call_widened(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard only_the_references_own_calls(kKey);
  const c10::FunctionSchema& schema = op.schema();
  const std::vector<c10::Argument>& parameters = schema.arguments();
  TORCH_CHECK(schema.name() != "aten::view" || schema.overload_name() != "dtype",
              "the bits of a widened tensor are other bits");
  // The reference may fill new memory through a pointer.
  if (schema.name().starts_with("aten::empty")) {
    op.callBoxed(stack);
    return;
  }
  const std::size_t first = stack->size() - parameters.size();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    widen(parameters[i], (*stack)[first + i]);
  }
  const auto dtype = std::ranges::find_if(parameters, is_dtype);
  if (dtype == parameters.end()) {
    op.callBoxed(stack);
    return;
  }
  // Only its result shows whether a factory has taken the default dtype.
  torch::jit::Stack again = *stack;
  op.callBoxed(stack);
  if (schema.returns().size() == 1 && stack->back().isTensor() && !schema.is_mutable()) {
    const at::ScalarType found = stack->back().toTensor().scalar_type();
    if (in_fp64(found) != found) {
      again[first + (dtype - parameters.begin())] = in_fp64(found);
      op.callBoxed(&again);
      *stack = std::move(again);
    }
  }
}

TORCH_LIBRARY_IMPL(_, AutocastIPU, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&call_widened>());
}

}  // namespace

Outputs in_double(const UserFunction& function, const Arguments& arguments) {
  try {
    c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    keys.included_ = keys.included_.add(kKey);
    keys.excluded_ = keys.excluded_.remove(kKey);
    const c10::impl::ForceDispatchKeyGuard widening(keys);
    return function.tensors(arguments);
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error&) {
    return function.tensors(arguments);
  }
}

}  // namespace simmer::runtime
