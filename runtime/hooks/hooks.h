#pragma once

#include <torch/library.h>

#include <cstdint>

namespace simmer::runtime {

/// At namespace scope, declares a family's hooks, which install_hooks() then registers.
///
/// Leaf ops are hooked at BackendSelect: it lies below autograd and autocast, has no kernel of
/// theirs to override, and so does not depend on the order in which libraries load.
struct Hooks {
  Hooks(c10::DispatchKey key, void (*install)(torch::Library&),
        const char* library = "aten") noexcept;
};

void install_hooks();

/// Set by SIMMER_TEST_SMALL_CALLS=1 before the hooks are installed. PyTorch's samples are tiny, and
/// would otherwise reach few implementations.
inline bool takes_small_calls = false;

/// Whether a call has enough elements to be worth a look. An empty one never has.
inline bool has_enough(std::int64_t elements, std::int64_t fewest) {
  return elements >= (takes_small_calls ? 1 : fewest);
}

/// The keys with which a BackendSelect hook reaches stock.
inline c10::DispatchKeySet below_hook(c10::DispatchKeySet keys) {
  constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER,
                                       c10::DispatchKey::BackendSelect);
  return keys & kBelow;
}

/// CUDA or CPU if that is all that lies below the hook. Much quicker than asking for the highest
/// key.
inline c10::DispatchKey backend_of(c10::DispatchKeySet below) {
  constexpr c10::DispatchKeySet kCuda(c10::DispatchKey::CUDA);
  constexpr c10::DispatchKeySet kCpu(c10::DispatchKey::CPU);
  if (below == kCuda) {
    return c10::DispatchKey::CUDA;
  }
  return below == kCpu ? c10::DispatchKey::CPU : c10::DispatchKey::Undefined;
}

}  // namespace simmer::runtime
