#pragma once

#include <c10/util/ScopeExit.h>

#include <atomic>

namespace simmer::tuner {

/// Holds a flag up until the result is destroyed.
[[nodiscard]] inline auto raised(std::atomic<bool>& flag) {
  flag = true;
  return c10::make_scope_exit([&flag] { flag = false; });
}

}  // namespace simmer::tuner
