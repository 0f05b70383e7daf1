#pragma once

#include <utility>

namespace simmer {

/// While one lives, this thread's op calls go straight to stock.
class Bypass {
 public:
  Bypass() : was_active_(std::exchange(active_, true)) {}
  ~Bypass() { active_ = was_active_; }
  Bypass(const Bypass&) = delete;
  Bypass& operator=(const Bypass&) = delete;

  static bool active() { return active_; }

 private:
  static inline thread_local bool active_ = false;
  bool was_active_;
};

}  // namespace simmer
