// Any functional op of ATen's takes users' implementations. One that Simmer does not declare itself
// becomes an op when it is first named, with torch's own kernel as its reference.

#pragma once

#include <string>

#include "references/core/op.h"

namespace simmer::runtime {

/// For one of Simmer's names, or one of ATen's: "cumsum", "max.dim" or "aten::max.dim". A user's op
/// comes first, except after "simmer::". Throws an error that says why there is no such op.
const Op& op_for(const std::string& name);

/// Lets the op's calls reach the tuner from now on, wherever a user's implementation may gain.
void extend(const Op& op);

}  // namespace simmer::runtime
