#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "cache/record.h"

namespace simmer::warm {

struct Options {
  std::vector<std::string> sources;  // bundles or cache folders; none for the caches in use
  std::string device;
  unsigned timeout_s = 120;
};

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

/// The records of these bundles or folders, or else of the caches in use, with those of cases that
/// were met but never tuned. Throws if one that is named yields none.
std::vector<cache::Record> read_sources(const std::vector<std::string>& sources);

/// Creates it if need be. Throws if nothing can be kept there.
std::filesystem::path writable_cache();

inline std::string line_of(const cache::Record& record) {
  return record.op + " " + record.case_text;
}

// Each returns an exit status.

/// Has a child process tune the cases that the sources name.
int supervise(const Options& options);
/// That child.
int work(const Options& options);
/// Fills the kernel cache for the sources' records, whatever GPU is here.
int compile_only(const Options& options);

}  // namespace simmer::warm
