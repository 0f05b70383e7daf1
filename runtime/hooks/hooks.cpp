#include "runtime/hooks/hooks.h"

#include <cstdlib>
#include <string_view>
#include <tuple>
#include <vector>

#include "references/core/registry.h"
#include "runtime/runtime.h"

namespace simmer::runtime {
namespace {

auto& declared() {
  static std::vector<std::tuple<c10::DispatchKey, void (*)(torch::Library&), const char*>> hooks;
  return hooks;
}

const Hooks kOfDeclarations(c10::DispatchKey::BackendSelect, [](torch::Library& aten) {
  for (const Op* op : Registry::built_in().ops()) {
    for (const auto& overload : op->declaration().overloads) {
      overload->intercept(*op, aten);
    }
  }
});

}  // namespace

Hooks::Hooks(c10::DispatchKey key, void (*install)(torch::Library&), const char* library) noexcept {
  declared().emplace_back(key, install, library);
}

void install_hooks() {
  const char* const small_calls = std::getenv("SIMMER_TEST_SMALL_CALLS");
  router = {wants, serve, small_calls != nullptr && std::string_view(small_calls) == "1"};
  // Never destroyed: removing a kernel while another thread dispatches to it would crash.
  static auto* const libraries = new std::vector<torch::Library>;
  for (const auto& [key, install, library] : declared()) {
    install(libraries->emplace_back(torch::Library::IMPL, library, key, __FILE__, __LINE__));
  }
}

}  // namespace simmer::runtime
