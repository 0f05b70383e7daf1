#pragma once

#include <utility>

namespace simmer {

/// While one lives, a flag is set on its thread. Each `Tag` has a flag of its own.
template <typename Tag>
class ThreadScope {
 public:
  ThreadScope() : was_active_(std::exchange(active_, true)) {}
  ~ThreadScope() { active_ = was_active_; }
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

  static bool active() { return active_; }

 private:
  static inline thread_local bool active_ = false;
  bool was_active_;
};

}  // namespace simmer
