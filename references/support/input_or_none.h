#pragma once

#include <optional>

#include "references/core/roles.h"

namespace simmer::role {

/// An optional input of an op whose stock does not take an undefined tensor for none.
template <int kIndex>
struct InputOrNone : Input<kIndex> {
  static std::optional<at::Tensor> give(const Call& call) {
    const at::Tensor& tensor = Input<kIndex>::give(call);
    return tensor.defined() ? std::optional(tensor) : std::nullopt;
  }
};

}  // namespace simmer::role
