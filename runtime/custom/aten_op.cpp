#include "runtime/custom/aten_op.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <simmer/function.h>

#include <algorithm>
#include <cctype>
#include <mutex>
#include <vector>

#include "references/core/given_name.h"
#include "references/core/overrides.h"
#include "references/core/registry.h"
#include "references/core/text.h"
#include "runtime/custom/defined_op.h"
#include "runtime/hooks/chains.h"
#include "runtime/hooks/hooks.h"
#include "runtime/instance.h"
#include "tuner/device/fork_gate.h"

namespace simmer::runtime {
namespace {

using c10::DispatchKey;

constinit std::mutex definition_mutex;

/// Such an op falls apart into others on its way through autograd, so it is served above that.
bool is_composite(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(DispatchKey::Autograd);
}

bool is_factory(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::BackendSelect) &&
         !has_chain_hook(c10::toString(op.operator_name()));
}

/// Why implementations could not stand in for the operator; null if they can.
const char* flaw_of(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  if (schema.hasAnyAliasInfo()) {
    return "it writes to an argument or returns a view of one";
  }
  if (op.hasTag(at::Tag::nondeterministic_seeded)) {
    return "it draws random numbers";
  }
  if (!returns_tensors(schema)) {
    return "it returns something else than tensors";
  }
  if (std::ranges::none_of(schema.arguments(), Parameter::has_tensors) || is_factory(op)) {
    return "it makes a tensor from sizes and options";
  }
  return nullptr;
}

/// Without an overload's name it is the default one, or else the only one that could be served.
std::optional<c10::OperatorHandle> find_operator(std::string_view name) {
  constexpr std::string_view kNamespace = "aten::";
  name.remove_prefix(name.starts_with(kNamespace) ? kNamespace.size() : 0);
  const auto [base, overload] = split_once(name, '.');
  const std::string qualified = c10::str(kNamespace, base);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  auto found =
      dispatcher.findSchema({qualified, std::string(overload == "default" ? "" : overload)});
  if (found || !overload.empty()) {
    return found;
  }
  const auto served = ops_by_overload();
  std::vector<std::string> names;
  std::optional<c10::OperatorHandle> chosen;
  for (const c10::OperatorName& other : dispatcher.getAllOpNames()) {
    if (const auto op = other.name == qualified ? dispatcher.findSchema(other) : std::nullopt) {
      const bool is_usable = flaw_of(*op) == nullptr || served.contains(c10::toString(other));
      if (is_usable) {
        names.push_back(c10::toString(other));
      }
      chosen = is_usable || !chosen ? op : chosen;
    }
  }
  std::ranges::sort(names);
  TORCH_CHECK_VALUE(names.size() <= 1, "'", name, "' has several overloads; expected one of ",
                    c10::Join(", ", names));
  return chosen;
}

/// The dispatcher's own way to the op, as a user's reference would be.
UserFunction reference_of(const c10::OperatorHandle& op) {
  auto function = c10::make_intrusive<simmer::detail::BoxedFunction>();
  function->arity = op.schema().arguments().size();
  function->call = [op](c10::ArrayRef<c10::IValue> arguments) {
    torch::jit::Stack stack = arguments.vec();
    op.callBoxed(stack);
    c10::IValue result = stack.size() == 1 ? stack[0] : c10::ivalue::Tuple::create(stack);
    // Not every schema says so, and a job could tell a new tensor from a view.
    c10::IValue::HashAliasedIValues operands;
    c10::IValue::HashAliasedIValues results;
    c10::IValue(c10::ivalue::Tuple::create(arguments.vec())).getSubValues(operands);
    result.getSubValues(results);
    TORCH_CHECK(std::ranges::none_of(results,
                                     [&](const c10::IValue& value) {
                                       return value.isTensor() && value.toTensor().defined() &&
                                              operands.contains(value);
                                     }),
                op.operator_name(), " returns a view of an argument here");
    return result;
  };
  return UserFunction(c10::IValue::make_capsule(std::move(function)));
}

const Op& define_op(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const char* const flaw = flaw_of(op);
  TORCH_CHECK_VALUE(flaw == nullptr, op.operator_name(), " takes no added implementations: ", flaw);
  std::string name = schema.name().substr(schema.name().rfind(':') + 1);
  name += schema.overload_name().empty() ? "" : "_" + schema.overload_name();
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  const std::string family = "aten_" + name;
  const UserFunction reference = reference_of(op);
  // An op lives as long as the process.
  const auto* const defined =
      new DefinedOp({.name = Registry::built_in().find_op(name) == nullptr ? name : family,
                     .family = family,
                     .schema = schema,
                     .reference = reference,
                     .truth = reference,
                     .is_aten = true,
                     .records_graph = is_composite(op)});
  Registry::built_in().add(*defined);
  return *defined;
}

/// A boxed hook.
class AtenHook final : public c10::OperatorKernel {
 public:
  /// `replaced` is the kernel whose place it takes, if any.
  AtenHook(const DefinedOp& op, std::optional<c10::SafeKernelFunction> replaced)
      : op_(op), replaced_(std::move(replaced)) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const c10::FunctionSchema& schema = handle.schema();
    const std::size_t count = schema.arguments().size();
    const DispatchKey backend = backend_of(below_hook(keys));
    Outputs outputs;
    if (backend != DispatchKey::Undefined && !is_pythons(dispatch_entry(handle, backend))) {
      outputs = op_.serve(torch::jit::last(*stack, count));
    }
    if (outputs.empty()) {
      replaced_ ? replaced_->callBoxed(handle, keys, stack)
                : handle.redispatchBoxed(below_hook(keys), stack);
      return;
    }
    torch::jit::drop(*stack, count);
    if (returns_list(schema)) {
      stack->emplace_back(at::TensorList(outputs));
    } else {
      stack->insert(stack->end(), outputs.begin(), outputs.end());
    }
  }

 private:
  const DefinedOp& op_;
  std::optional<c10::SafeKernelFunction> replaced_;
};

void install_hook(const DefinedOp& op) {
  const c10::FunctionSchema schema = op.declaration().overloads.front()->schema();
  const c10::OperatorHandle handle = c10::Dispatcher::singleton().findSchemaOrThrow(
      schema.name().c_str(), schema.overload_name().c_str());
  // The dispatcher's tables change in place, and the tuner's threads call ops too.
  tuner::ForkGate::close();
  const auto reopen = c10::make_scope_exit(tuner::ForkGate::open);
  const auto hook = [&](std::optional<c10::SafeKernelFunction> replaced) {
    return c10::KernelFunction::makeFromBoxedFunctor(
        std::make_unique<AtenHook>(op, std::move(replaced)));
  };
  if (!op.declaration().records_graph) {
    add_hook(c10::toString(handle.operator_name()), hook(std::nullopt), true);
    return;
  }
  for (const DispatchKey key : {DispatchKey::AutogradCPU, DispatchKey::AutogradCUDA}) {
    register_for_good(handle.operator_name(), key,
                      hook(handle.getComputedKernelForDispatchKey(key)));
  }
}

}  // namespace

const Op& op_for(const std::string& name) {
  if (constexpr std::string_view kOurs = "simmer::"; name.starts_with(kOurs)) {
    return op_named(name.substr(kOurs.size()));
  }
  if (const Op* const op = op_given(Registry::built_in(), name)) {
    return *op;
  }
  const auto found = find_operator(name);
  if (!found) {
    return op_named(name);
  }
  const std::scoped_lock lock(definition_mutex);
  if (const Op* const op = ops_by_overload()[c10::toString(found->operator_name())];
      op != nullptr && !found->schema().is_mutable()) {
    return *op;
  }
  return define_op(*found);
}

void extend(const Op& op) {
  const std::scoped_lock lock(definition_mutex);
  const auto* const defined = dynamic_cast<const DefinedOp*>(&op);
  if (!op.is_extended() && defined != nullptr && defined->is_aten() && active_instance()) {
    install_hook(*defined);
  }
  op.note_extension();
}

}  // namespace simmer::runtime
