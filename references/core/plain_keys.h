#pragma once

#include <c10/core/DispatchKeySet.h>

namespace simmer {

/// Whether nothing but autograd, autocast and the backend has a say in a tensor with these keys.
/// Negated, conjugate, named and zero tensors, and subclasses, each carry one key more.
inline bool are_plain(c10::DispatchKeySet keys, c10::DispatchKey backend) {
  constexpr c10::DispatchKeySet kHarmless =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;
  return keys - kHarmless == c10::DispatchKeySet(backend);
}

}  // namespace simmer
