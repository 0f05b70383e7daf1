#pragma once

#include "references/core/call.h"

namespace simmer {

/// A second base for an op that leaves some elements of its outputs as their memory was.
class UndefinedResults {
 public:
  virtual ~UndefinedResults() = default;

  /// Sets them to zero, as the reference has them. Validation calls this, and timing does not.
  virtual void clear_undefined(const Call& call, const Outputs& outputs) const = 0;
};

}  // namespace simmer
