#pragma once

#include <cstddef>
#include <map>
#include <string>

namespace simmer::gate {

/// Runs before a function. Unless it returns 0, the function does not run, and its caller gets this
/// value.
using Handler = int (*)() noexcept;

/// Sends all later calls of these functions past `handler`, whichever way their callers have found
/// them. They are given by address, with a name for messages. They must lie in one library and
/// return an int, none may be variadic, and no thread may be running one.
///
/// Throws std::runtime_error, and then has changed nothing.
void detour(const std::map<std::byte*, std::string>& functions, Handler handler);

}  // namespace simmer::gate
