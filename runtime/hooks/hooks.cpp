#include "runtime/hooks/hooks.h"

#include <cstdlib>
#include <string_view>
#include <tuple>
#include <vector>

#include "references/core/registry.h"
#include "references/support/whole_lists.h"
#include "runtime/hooks/chains.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

auto& declared() {
  static std::vector<std::tuple<c10::DispatchKey, void (*)(torch::Library&), const char*>> hooks;
  return hooks;
}

}  // namespace

Hooks::Hooks(c10::DispatchKey key, void (*install)(torch::Library&), const char* library) noexcept {
  declared().emplace_back(key, install, library);
}

std::map<std::string, const Op*> ops_by_overload() {
  std::map<std::string, const Op*> ops;
  for (const Op* op : Registry::built_in().ops()) {
    for (const auto& overload : op->declaration().overloads) {
      ops.try_emplace(overload->name(), op);
    }
  }
  return ops;
}

void register_for_good(const c10::OperatorName& op, c10::DispatchKey key,
                       const c10::KernelFunction& kernel) {
  static auto* const registrations = new std::vector<c10::RegistrationHandleRAII>;
  registrations->push_back(c10::Dispatcher::singleton().registerImpl(
      op, key, kernel, std::nullopt, nullptr, "registered by Simmer"));
}

void add_hook(const std::string& op, const c10::KernelFunction& kernel, bool is_users) {
  if (has_chain_hook(op)) {
    put_behind_chain_hook(op, kernel, is_users);
  } else {
    register_for_good(torch::jit::parseName(op), c10::DispatchKey::BackendSelect, kernel);
  }
}

void install_hooks() {
  const char* const small_calls = std::getenv("SIMMER_TEST_SMALL_CALLS");
  router = {wants, serve, small_calls != nullptr && std::string_view(small_calls) == "1"};
  whole_lists::route = serve_represented;
  for (const Op* op : Registry::built_in().ops()) {
    for (const auto& overload : op->declaration().overloads) {
      if (const c10::KernelFunction kernel = overload->hook(*op); kernel.isValid()) {
        add_hook(overload->name(), kernel);
      }
    }
  }
  // Never destroyed: removing a kernel while another thread dispatches to it would crash.
  static auto* const libraries = new std::vector<torch::Library>;
  for (const auto& [key, install, library] : declared()) {
    install(libraries->emplace_back(torch::Library::IMPL, library, key, __FILE__, __LINE__));
  }
}

}  // namespace simmer::runtime
