#pragma once

#include <array>
#include <charconv>
#include <optional>
#include <string_view>

#include "runtime/options.h"

namespace simmer::runtime {

/// The variables in which a launcher tells a process its place.
struct Launcher {
  const char* rank;
  const char* ranks;
};

/// The innermost first. Slurm often starts torchrun or mpirun, and then its tasks are the nodes.
inline constexpr std::array kLaunchers{
    Launcher{"RANK", "WORLD_SIZE"}, Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    Launcher{"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},  // MVAPICH
    Launcher{"PMI_RANK", "PMI_SIZE"},                        // MPICH and Intel MPI
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

/// These variables are not ours, so a bad value counts as none and gets no complaint.
inline std::optional<int> count_in(const Environment& environment, const char* name) {
  const char* const value = environment(name);
  const std::string_view text = value == nullptr ? "" : value;
  int count = -1;
  const bool is_whole = std::from_chars(text.begin(), text.end(), count).ptr == text.end();
  return is_whole && count >= 0 ? std::optional(count) : std::nullopt;
}

inline int ranks_in(const Environment& environment) {
  for (const Launcher& launcher : kLaunchers) {
    if (const int ranks = count_in(environment, launcher.ranks).value_or(0); ranks > 0) {
      return ranks;
    }
  }
  return 1;
}

/// Whether a launcher has started this process as one of several ranks, and not as the first.
inline bool is_later_rank(const Environment& environment) {
  // Some launchers set no other, and each node has a local rank 0.
  if (count_in(environment, "LOCAL_RANK").value_or(0) > 0 && !count_in(environment, "RANK")) {
    return true;
  }
  for (const Launcher& launcher : kLaunchers) {
    if (const std::optional<int> rank = count_in(environment, launcher.rank)) {
      return *rank > 0;
    }
  }
  return false;
}

}  // namespace simmer::runtime
