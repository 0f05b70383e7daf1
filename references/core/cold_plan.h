#pragma once

namespace simmer {

/// A second base for a plan that compiles on its first run, which the job should not wait for.
class ColdPlan {
 public:
  virtual ~ColdPlan() = default;

  virtual bool is_cold() const = 0;
};

}  // namespace simmer
