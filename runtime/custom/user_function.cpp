#include "runtime/custom/user_function.h"

#include "runtime/bridge/python.h"
#include "runtime/custom/binary_fingerprint.h"
#include "runtime/include/simmer/function.h"

namespace simmer::runtime {
namespace {

const simmer::detail::BoxedFunction& function_in(const c10::IValue& value) {
  // dynamic_cast would depend on which type information the user's binary exports.
  return static_cast<const simmer::detail::BoxedFunction&>(*value.toCapsule());
}

Outputs tensors_of(c10::ArrayRef<c10::IValue> values) {
  Outputs outputs;
  for (const c10::IValue& value : values) {
    TORCH_CHECK_TYPE(value.isTensor() || value.isNone(), "returned ", value.tagKind(),
                     " where a tensor or a tuple of tensors was expected");
    outputs.push_back(value.isNone() ? at::Tensor() : value.toTensor());
  }
  return outputs;
}

}  // namespace

void UserFunction::require_arity(std::size_t arity, const std::string& what) const {
  TORCH_CHECK_TYPE(!value_.isCapsule() || function_in(value_).arity == arity, what, " takes ",
                   function_in(value_).arity, " arguments; expected ", arity);
}

std::string UserFunction::fingerprint() const {
  return value_.isCapsule() && function_in(value_).origin != nullptr
             ? binary_fingerprint(function_in(value_).origin)
             : "";
}

Outputs UserFunction::tensors(const Arguments& arguments, bool rehearse) const {
  if (is_python()) {
    return tensors_of(python::call(value_.toInt(), arguments, rehearse).tensors);
  }
  const c10::IValue result = function_in(value_).call(arguments);
  if (result.isList()) {
    return tensors_of(result.toListRef());
  }
  return result.isTuple() ? tensors_of(result.toTupleRef().elements()) : tensors_of(result);
}

bool UserFunction::test(const Arguments& arguments) const {
  return is_python() ? python::call(value_.toInt(), arguments, false).truth
                     : function_in(value_).call(arguments).toBool();
}

void UserFunction::run(const Arguments& arguments) const {
  if (is_python()) {
    python::call(value_.toInt(), arguments, false);
  } else {
    function_in(value_).call(arguments);
  }
}

}  // namespace simmer::runtime
