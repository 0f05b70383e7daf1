#pragma once

#include <torch/library.h>

#include <map>
#include <string>

#include "references/core/overload.h"

namespace simmer::runtime {

/// At namespace scope, declares hooks that no op's declaration can give.
struct Hooks {
  Hooks(c10::DispatchKey key, void (*install)(torch::Library&),
        const char* library = "aten") noexcept;
};

/// Registers those, and the hooks of the built-in ops.
void install_hooks();

/// The op that serves the calls of each overload, by names such as "aten::mm.out".
std::map<std::string, const Op*> ops_by_overload();

/// It is never removed: that would crash a thread that is dispatching to it.
void register_for_good(const c10::OperatorName& op, c10::DispatchKey key,
                       const c10::KernelFunction& kernel);
/// Registers it at BackendSelect, or behind fusion's hook there.
void add_hook(const std::string& op, const c10::KernelFunction& kernel, bool is_users = false);

}  // namespace simmer::runtime
