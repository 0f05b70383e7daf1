#pragma once

#include "runtime/forks.h"
#include "runtime/options.h"
#include "runtime/serve/memo.h"
#include "tuner/tuner.h"

namespace simmer::runtime {

/// The parts of Simmer in this process.
struct Instance {
  /// The job's cases.
  std::vector<std::shared_ptr<tuner::CaseState>> states() const;

  const Options& options;
  tuner::Tuner& tuner;
  SharedMemo& memo;
};

/// Empty before the start, with SIMMER_MODE=off, and where is_forked_child().
std::optional<Instance> active_instance();
/// Why that is empty, as a clause.
const char* why_inactive();
/// For ranks that the environment did not tell of. Only the first prints and keeps a summary.
void note_place(Place place);
/// What Simmer has done for this process so far.
std::string summary();
/// As they were when Simmer loaded.
const cache::Locations& cache_locations();
/// Whether this thread has offered a call to serve(), which the tuner's threads never do.
bool is_job_thread();

/// Pauses the tuner for each profile that torch takes, since CUPTI records the kernels of all
/// threads. The tuner must live as long as the process.
void pause_while_profiling(tuner::Tuner& tuner);

/// Counts those profiles.
struct TorchProfiles {
  std::atomic<std::int64_t> begun = 0;
  std::atomic<int> open = 0;
};
TorchProfiles& torch_profiles();

}  // namespace simmer::runtime
