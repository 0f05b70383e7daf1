#pragma once

#include <string_view>

namespace simmer::warm {

/// This process's part of the work, among the ranks that torchrun has started.
struct Share {
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;

  /// Throws if RANK, WORLD_SIZE or LOCAL_RANK make no sense.
  static Share from_environment();

  /// Depends on the case alone, so the ranks agree whenever each of them reads the cache.
  bool holds(std::string_view case_line) const;
};

}  // namespace simmer::warm
