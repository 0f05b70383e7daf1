#pragma once

#include <ATen/core/ivalue.h>

#include <vector>

#include "references/core/call.h"

namespace simmer::runtime {

/// A call's arguments as a user's function takes them.
using Arguments = std::vector<c10::IValue>;

/// None for an absent input.
inline c10::IValue tensor(const Call& call, std::size_t input) {
  return call.inputs[input]->defined() ? c10::IValue(*call.inputs[input]) : c10::IValue();
}

}  // namespace simmer::runtime
