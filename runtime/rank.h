#pragma once

#include "runtime/options.h"

namespace simmer::runtime {

/// Whether a launcher has started this process as one of several ranks, and not as the first.
inline bool is_later_rank(const Environment& environment) {
  // The innermost launcher first: Slurm often starts torchrun.
  for (const char* name : {"RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"}) {
    if (const char* const value = environment(name); value != nullptr && *value != '\0') {
      return *value >= '1' && *value <= '9';
    }
  }
  return false;
}

}  // namespace simmer::runtime
