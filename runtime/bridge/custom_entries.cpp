// The core's side of simmer/custom.h and of the Python package's ops and implementations.

#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <algorithm>
#include <array>

#include "references/core/given_name.h"
#include "runtime/bridge/entries.h"
#include "runtime/bridge/python.h"
#include "runtime/custom/added_implementation.h"
#include "runtime/custom/aten_op.h"
#include "runtime/custom/defined_op.h"
#include "runtime/custom/plugins.h"
#include "runtime/instance.h"
#include "runtime/serve/scope.h"

namespace simmer::runtime {
namespace {

std::int64_t handle_of(const DefinedOp* op) { return reinterpret_cast<std::intptr_t>(op); }

const DefinedOp& op_of(const c10::IValue& handle) {
  return *reinterpret_cast<const DefinedOp*>(handle.toInt());  // NOLINT(performance-no-int-to-ptr)
}

c10::IValue list_of(const Outputs& outputs) {
  return c10::List<at::Tensor>(at::TensorList(outputs));
}

c10::FunctionSchema parse_schema(const std::string& text) try {
  return torch::jit::parseSchema(text, /*allow_typevars=*/false);
} catch (const std::exception&) {
  TORCH_CHECK_VALUE(false, "'", text,
                    "' is no schema; expected one like 'scale(Tensor x, float factor) -> Tensor'");
}

std::string registered_name(const std::string& given) {
  const Op* const earlier = is_forked_child() ? nullptr : Registry::built_in().find_op(given);
  const auto* const defined = dynamic_cast<const DefinedOp*>(earlier);
  const bool is_ours = earlier != nullptr && (defined == nullptr || defined->is_aten());
  return is_ours ? kUsersPrefix + given : given;
}

c10::IValue define(Values in) {
  const c10::FunctionSchema schema = parse_schema(in[0].toStringRef());
  auto op =
      std::make_unique<DefinedOp>(DefinedOp::Definition{.name = registered_name(schema.name()),
                                                        .schema = schema,
                                                        .reference = UserFunction(in[1]),
                                                        .truth = UserFunction(in[2]),
                                                        .constrain = UserFunction(in[3]),
                                                        .example = in[4].toStringRef(),
                                                        .fingerprint = in[5].toStringRef()});
  if (!is_forked_child()) {
    Registry::built_in().add(*op);
  }
  return handle_of(op.release());  // an op lives as long as the process
}

/// Unlike a user's implementation, a package's kernel makes Simmer look at no more calls, and keeps
/// no op out of chains.
template <bool kIsUsers>
c10::IValue implement(Values in) {
  if (is_forked_child()) {
    return {};
  }
  const Op& op = op_for(in[0].toStringRef());
  const std::string& name = in[1].toStringRef();
  const std::string& device = in[4].toStringRef();
  TORCH_CHECK_VALUE(device.empty() || device == "cuda" || device == "cpu", op.name(),
                    ": the device of '", name, "' is '", device, "'; expected cuda or cpu");
  for (const Implementation* other : Registry::built_in().implementations(op)) {
    TORCH_CHECK_VALUE(
        other->name() != name || dynamic_cast<const AddedImplementation*>(other) != nullptr,
        op.name(), ": '", name, "' is one of Simmer's own implementations; choose another name");
  }
  const auto implementation = std::make_shared<AddedImplementation>(
      op,
      Implementation::Traits{name, device.empty() ? kAnyDevice : c10::Device(device).type(),
                             in[6].toBool(), in[7].toBool()},
      AddedImplementation::Definition{UserFunction(in[2]), UserFunction(in[3]), in[5].toBool(),
                                      in[8].toStringRef(), in[9].toStringRef()});
  Registry::built_in().add(op, implementation);
  // One that cannot run is no reason to look at more calls.
  if (kIsUsers && implementation->definition().unavailable.empty()) {
    extend(op);
  }
  if (const auto instance = active_instance()) {
    instance->memo.retire(op);
  }
  return {};
}

c10::IValue constrain(Values in) {
  if (!is_forked_child()) {
    const Op& op = op_for(in[0].toStringRef());
    const auto* const defined = dynamic_cast<const DefinedOp*>(&op);
    TORCH_CHECK_VALUE(defined != nullptr && defined->is_aten(), op.name(),
                      " makes its own valid data, so an implementation can have no `constrain`");
    defined->constrain_with(UserFunction(in[1]));
  }
  return {};
}

c10::IValue describe(Values in) {
  const Op& op = op_for(in[0].toStringRef());
  const Declaration& declaration = op.declaration();
  const auto* const defined = dynamic_cast<const DefinedOp*>(&op);
  // A chain is no operator's call.
  const Overload* overload =
      declaration.overloads.empty() ? nullptr : declaration.overloads[0].get();
  const std::string own_entry = overload != nullptr ? overload->name() : "";
  overload = in[1].toBool() ? &open_overload_of(op) : overload;
  const bool has_entry = !declaration.entry.empty();
  return row_of(
      {{"name", op.name()},
       {"family", op.family()},
       {"schema", overload != nullptr ? c10::str(overload->schema()) : ""},
       {"entry", has_entry ? declaration.entry : own_entry},
       {"is_gradient_of_entry", has_entry && op.name().ends_with("_backward")},
       {"example", declaration.example},
       {"opinfo", declaration.opinfo},
       {"records_graph", declaration.records_graph},
       {"handle", handle_of(defined != nullptr && !defined->is_aten() ? defined : nullptr)}});
}

template <void (*kAction)()>
c10::IValue perform(Values /*in*/) {
  kAction();
  return {};
}

const std::array kCustomEntries{
    Entry("define(str schema, Any reference, Any truth, Any constrain, str example, "
          "str fingerprint) -> int",
          define),
    Entry("implement(str op, str name, Any function, Any supports, str device, bool backward, "
          "bool exact, bool deterministic, str fingerprint, str unavailable) -> ()",
          implement<true>),
    Entry("offer(str op, str name, Any function, Any supports, str device, bool backward, "
          "bool exact, bool deterministic, str fingerprint, str unavailable) -> ()",
          implement<false>),
    Entry("constrain(str op, Any function) -> ()", constrain),
    Entry("describe(str op, bool must_be_open=True) -> Dict(str, Any)", describe),
    Entry("call(int op, Any[] arguments) -> Tensor[]",
          [](Values in) { return list_of(op_of(in[0]).call(in[1].toListRef())); }),
    Entry("call_reference(int op, Any[] arguments) -> Tensor[]",
          [](Values in) { return list_of(op_of(in[0]).call_reference(in[1].toListRef().vec())); }),
    Entry("refuse_if_forced(int op) -> ()",
          [](Values in) {
            refuse_if_forced(op_of(in[0]), DefinedOp::kWatched);
            return c10::IValue();
          }),
    Entry("load_plugin(str path) -> ()",
          [](Values in) {
            load_plugin(in[0].toStringRef());
            return c10::IValue();
          }),
    Entry("before_fork() -> ()", perform<python::before_fork>),
    Entry("after_fork() -> ()", perform<python::after_fork>),
    Entry("close_python() -> ()", perform<python::close>),
    Entry("abandon_worker() -> int", [](Values) { return c10::IValue(python::abandon_worker()); })};

}  // namespace
}  // namespace simmer::runtime
