#pragma once

#include <optional>

#include "references/core/case.h"

namespace simmer::tuner {

/// A case of the same class with about a quarter of the size, to stand in for one that does not
/// fit into the memory that the job leaves free. Empty if there is none.
std::optional<Case> smaller_case(const Case& c);

}  // namespace simmer::tuner
