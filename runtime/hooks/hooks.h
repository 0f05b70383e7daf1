#pragma once

#include <torch/library.h>

#include "references/core/overload.h"

namespace simmer::runtime {

/// At namespace scope, declares hooks that no op's declaration can give.
struct Hooks {
  Hooks(c10::DispatchKey key, void (*install)(torch::Library&),
        const char* library = "aten") noexcept;
};

/// Registers those, and the hooks of the built-in ops.
void install_hooks();

/// The op that serves the calls of an overload such as "aten::mm.out". Null if there is none.
const Op* op_of(const std::string& overload);

/// It is never removed: that would crash a thread that is dispatching to it.
void register_for_good(const c10::OperatorName& op, c10::DispatchKey key,
                       const c10::KernelFunction& kernel);
/// Registers it at BackendSelect, or behind fusion's hook there.
void add_hook(const std::string& op, const c10::KernelFunction& kernel, bool is_users = false);

}  // namespace simmer::runtime
