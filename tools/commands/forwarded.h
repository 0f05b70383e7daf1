#pragma once

#include <map>
#include <string>

namespace simmer::command {

/// The subcommands that need torch, with their summaries. `simmer` only lists them, so that it
/// starts at once and works without torch. The helper program runs them, options and help included.
inline const std::map<std::string, const char*> kForwarded{
    {"bench", "Time stock and Simmer's implementations on single ops"},
    // Only the implementations themselves know their fingerprints.
    {"cache prune", "Compact the cache and drop stale records"},
    {"cache verify", "Name each damaged or stale record"},
    {"explain", "Show how each case was decided"},
    {"warm", "Tune recorded cases at full speed, without their job"},
};

}  // namespace simmer::command
