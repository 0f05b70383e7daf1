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

}  // namespace simmer::runtime
