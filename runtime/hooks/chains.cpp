#include "runtime/hooks/chains.h"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "references/core/aten.h"
#include "references/core/overrides.h"
#include "references/core/registry.h"
#include "runtime/fusion/exposure.h"
#include "runtime/fusion/fusion.h"
#include "runtime/fusion/overtaker.h"
#include "runtime/hooks/hooks.h"

namespace simmer::runtime {
namespace {

using c10::DispatchKey;

const c10::KernelFunction* cuda_entry(const char* name) {
  return dispatch_entry(c10::Dispatcher::singleton().findSchemaOrThrow(name, ""),
                        DispatchKey::CUDA);
}

class ChainHook final : public chain::Interceptor {
 public:
  ChainHook(const c10::OperatorHandle& handle, std::map<std::string, const Op*>& single_ops)
      : Interceptor(handle),
        // A cast has a kernel at BackendSelect already, and none of its own on the GPU.
        is_cast(handle.operator_name().name == "aten::_to_copy"),
        single_op(single_ops[is_cast ? "aten::copy_" : c10::toString(handle.operator_name())]),
        stock_(is_cast ? cuda_entry("aten::copy_") : dispatch_entry(handle, DispatchKey::CUDA)) {
    if (is_cast) {
      next = dispatch_entry(handle, DispatchKey::IPU);  // the composite kernel, or its replacement
    }
  }

  bool wants(c10::DispatchKeySet keys) const override {
    return backend_of(below_hook(keys)) == DispatchKey::CUDA && router.wants(DispatchKey::CUDA) &&
           fusion::wants() && !is_users && (single_op == nullptr || !single_op->is_extended()) &&
           !is_pythons(stock_) && !(is_cast && is_pythons(next));
  }

  void serve(chain::Invocation* call, c10::function_ref<void()> pass_on) const override {
    fusion::serve(callees, call, pass_on);
  }

  const bool is_cast;
  const Op* const single_op;
  std::vector<fusion::Callee> callees;
  c10::KernelFunction behind;
  bool is_users = false;

 private:
  const c10::KernelFunction* stock_;
};

/// Never destroyed, like the kernels that refer to them.
std::map<std::string, ChainHook>& chain_hooks() {
  static auto* const hooks = new std::map<std::string, ChainHook>;
  return *hooks;
}

/// A view shares its base's storage, and hands no address out.
template <typename View>
at::Tensor make_view(c10::DispatchKeySet keys, const at::Tensor& base, c10::SymIntArrayRef sizes) {
  keys = below_hook(keys);
  std::optional<fusion::Exposure::Trusted> trusted;
  if (backend_of(keys) == DispatchKey::CUDA && !is_overridden<View>(DispatchKey::CUDA)) {
    trusted.emplace();
  }
  return View::redispatch(keys, base, sizes);
}

template <typename View>
void hook_view() {
  register_for_good({View::name, View::overload_name}, DispatchKey::BackendSelect,
                    c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(make_view<View>)));
}

/// For an op that fills its new result through other ops, and has no kernel of its own on the GPU.
template <typename Functional, typename Schema = typename Functional::schema>
struct FunctionalHook;

template <typename Functional, typename... Parameters>
struct FunctionalHook<Functional, at::Tensor(Parameters...)> {
  static void install() {
    const c10::OperatorHandle op =
        c10::Dispatcher::singleton().findSchemaOrThrow(Functional::name, Functional::overload_name);
    if (op.hasKernelForDispatchKey(DispatchKey::CUDA)) {
      return;
    }
    const auto hook = [op, next = dispatch_entry(op, DispatchKey::IPU)](
                          c10::DispatchKeySet keys, Parameters... arguments) -> at::Tensor {
      std::optional<fusion::Overtaker::InFunctionalOp> inside;
      if (!is_pythons(next)) {
        inside.emplace();
      }
      return next->template call<at::Tensor, Parameters...>(op, keys, arguments...);
    };
    register_for_good(op.operator_name(), DispatchKey::CUDA,
                      c10::KernelFunction::makeFromUnboxedLambda(hook));
  }
};

}  // namespace

void install_chain_hooks(const tuner::Settings& settings) {
  FunctionalHook<aten::clone>::install();
  FunctionalHook<aten::constant_pad_nd>::install();
  hook_view<aten::view>();
  hook_view<aten::_unsafe_view>();
  auto single_ops = ops_by_overload();
  std::map<std::string, const chain::Form*> forms;
  for (const chain::Function& function : chain::functions()) {
    for (const chain::Form& form : function.forms) {
      const std::string name = c10::toString(form.name);
      forms[name] = &form;
      chain_hooks()
          .try_emplace(name,
                       c10::Dispatcher::singleton().findSchemaOrThrow(
                           form.name.name.c_str(), form.name.overload_name.c_str()),
                       single_ops)
          .first->second.callees.push_back({&function, form.target});
    }
  }
  for (const auto& [name, form] : forms) {
    const ChainHook& hook = chain_hooks().at(name);
    const DispatchKey key = hook.is_cast ? DispatchKey::CUDA : DispatchKey::BackendSelect;
    if (hook.op.hasKernelForDispatchKey(key) ||
        (hook.single_op != nullptr && settings.forced.contains(hook.single_op->name()))) {
      chain_hooks().erase(name);
    } else {
      register_for_good(form->name, key, form->make_hook(hook));
    }
  }
}

bool has_chain_hook(const std::string& name) {
  const auto found = chain_hooks().find(name);
  return found != chain_hooks().end() && !found->second.is_cast;
}

void put_behind_chain_hook(const std::string& name, const c10::KernelFunction& kernel,
                           bool is_users) {
  ChainHook& hook = chain_hooks().at(name);
  hook.behind = kernel;
  hook.next = &hook.behind;
  hook.is_users = is_users;
}

}  // namespace simmer::runtime
