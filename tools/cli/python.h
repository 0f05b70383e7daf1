#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/cli/process.h"

namespace simmer::cli {

/// A module of the Python package as a program, under SIMMER_PYTHON and without SIMMER_FORCE.
struct Python {
  std::filesystem::path folder;  // that holds the package
  std::string module;
  std::vector<std::string> arguments;

  /// These are as their namesakes in process.h.
  pid_t spawn(SpawnOptions options) const;
  int become() const;
};

}  // namespace simmer::cli
