#pragma once

#include <functional>
#include <string>
#include <vector>

#include "references/core/registry.h"
#include "tuner/settings.h"
#include "tuner/stats/log.h"

namespace simmer::runtime {

struct Options {
  /// A complaint for each item of SIMMER_FORCE that names nothing in the registry by now.
  std::vector<std::string> unknown_forced_names() const;

  const Registry* registry = nullptr;
  tuner::Settings tuner;
  bool serve_cuda = true;
  bool serve_cpu = false;
  bool fuse_models = false;
  log::Level log_level = log::Level::kWarn;
  std::string stats_path;
  /// One for each variable that had a bad value.
  std::vector<std::string> complaints;
};

/// Returns null for a variable that is not set.
using Environment = std::function<const char*(const char*)>;

Options read_options(const Environment& environment, const Registry& registry, bool has_gpu);

/// What a launcher has told this process.
struct Place {
  bool is_later_rank = false;  // one of several, and not the first
  int ranks = 1;
};
Place place_in(const Environment& environment);

/// Tells without starting CUDA, which would make it unusable in a forked child.
bool machine_has_gpu();

}  // namespace simmer::runtime
