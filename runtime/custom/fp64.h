#pragma once

#include "runtime/custom/user_function.h"

namespace simmer::runtime {

/// Calls a function of C++ with every 16- and 32-bit float meaning fp64. One that needs a dtype,
/// for its bits or for a kernel, keeps it.
Outputs in_double(const UserFunction& function, const Arguments& arguments);

}  // namespace simmer::runtime
