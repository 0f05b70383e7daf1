#pragma once

#include "references/core/thread_scope.h"

namespace simmer {

/// While one lives, this thread's op calls go straight to stock.
using Bypass = ThreadScope<struct BypassTag>;

}  // namespace simmer
