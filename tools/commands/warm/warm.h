#pragma once

#include <string>
#include <vector>

namespace simmer::warm {

struct Options {
  std::vector<std::string> sources;  // bundles or cache folders; none for the caches in use
  std::string device;
  unsigned timeout_s = 120;
};

// Each returns an exit status.

/// Has a child process tune the cases that the sources name.
int supervise(const Options& options);
/// That child.
int work(const Options& options);
/// Fills the kernel cache for the sources' records, whatever GPU is here.
int compile_only(const Options& options);

}  // namespace simmer::warm
