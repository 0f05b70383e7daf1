#pragma once

#include <ATen/SavedTensorHooks.h>
#include <c10/core/AutogradState.h>

#include <cstddef>

/// What autograd's thread-local state tells about the call that is being made.
namespace simmer::runtime {

/// Non-reentrant checkpoints run, and are recomputed, under saved-tensor hooks.
inline std::size_t hooks_depth() {
  return at::SavedTensorDefaultHooks::get_tls_state().stack.size();
}

/// Python's custom functions, and so reentrant checkpoints and compiled graphs, switch forward-mode
/// AD off for their forward pass.
inline bool is_in_custom_function() {
  const c10::AutogradState& state = c10::AutogradState::get_tls_state();
  return !state.get_fw_grad_mode() && !state.get_inference_mode();
}

/// Whether the call may be part of a checkpointed region's first run.
inline bool may_be_checkpointed() { return hooks_depth() > 0 || is_in_custom_function(); }

/// For a call inside a backward pass: whether it may be repeating a forward pass.
inline bool is_recomputing() {
  return c10::AutogradState::get_tls_state().get_grad_mode() || may_be_checkpointed();
}

}  // namespace simmer::runtime
