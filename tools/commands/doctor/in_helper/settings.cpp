#include <c10/util/StringUtil.h>

#include <algorithm>
#include <array>

#include "cache/environment.h"
#include "cache/store.h"
#include "cache/wording.h"
#include "tools/cli/process.h"
#include "tools/commands/doctor/in_helper/checks.h"

namespace simmer::doctor {
namespace {

using cli::variable;

/// A variable's name, and the value that is in effect.
using Setting = std::pair<std::string, std::string>;

/// Without a GPU the default also serves CUDA, should there be one after all; that is not shown.
const char* devices_of(const runtime::Options& options) {
  if (!options.serve_cpu) {
    return "cuda";
  }
  return options.serve_cuda && !variable("SIMMER_DEVICES").empty() ? "cuda,cpu" : "cpu";
}

std::vector<Setting> settings_of(const runtime::Options& options, const cache::Locations& cache) {
  constexpr std::array kModes{"tune", "frozen", "off"};
  constexpr std::array kLevels{"quiet", "warn", "info", "debug"};
  const tuner::Settings& tuner = options.tuner;
  std::vector<std::string> forced;
  std::ranges::transform(tuner.forced, std::back_inserter(forced),
                         [](const auto& item) { return item.first + "=" + item.second; });
  const std::vector<std::string> layers(cache.read_only.begin(), cache.read_only.end());
  return {{"SIMMER_MODE", kModes.at(static_cast<std::size_t>(tuner.mode))},
          {"SIMMER_NUMERICS", tuner.exact ? "exact" : "close"},
          {"SIMMER_PREDICT", tuner.predict ? "1" : "0"},
          {"SIMMER_BUDGET", c10::str(tuner.budget_percent)},
          {"SIMMER_DEVICES", devices_of(options)},
          {"SIMMER_CACHE_DIR", cache.writable},
          {"SIMMER_CACHE_PATH", c10::Join(":", layers)},
          {"SIMMER_CACHE_LIMIT", cache::size_text(cache.limit_bytes)},
          {"SIMMER_FORCE", c10::Join(",", forced)},
          {"SIMMER_PLUGINS", variable("SIMMER_PLUGINS")},
          {"SIMMER_LOG", kLevels.at(static_cast<std::size_t>(options.log_level))},
          {"SIMMER_STATS", options.stats_path}};
}

std::string origin_of(const std::string& name) {
  if (!variable(name.c_str()).empty()) {
    return "environment";
  }
  if (name == "SIMMER_CACHE_DIR") {
    return cache::typed_path(std::getenv("XDG_CACHE_HOME")).is_absolute()
               ? "default, from XDG_CACHE_HOME"
               : "default, from HOME";
  }
  return "default";
}

}  // namespace

void check_settings(Checks& checks, const runtime::Options& options) {
  const cache::Locations cache = cache::locations_from_environment();
  const std::vector<Setting> settings = settings_of(options, cache);
  std::vector<std::string> complaints = options.complaints;
  complaints.push_back(cache.complaint);
  for (const auto& [name, value] : settings) {
    const auto complaint = std::ranges::find_if(
        complaints, [prefix = name + "="](const auto& text) { return text.starts_with(prefix); });
    if (complaint == complaints.end()) {
      checks.push_back({"setting", c10::str(name, "=", value, " (", origin_of(name), ")")});
    } else {
      checks.push_back({"setting", *complaint, Status::kProblem, "correct or unset " + name});
    }
  }
  // Only a warning: a plug-in or the job itself may add the name.
  for (const std::string& complaint : options.unknown_forced_names()) {
    checks.push_back({"setting", complaint, Status::kWarning, "correct or unset SIMMER_FORCE"});
  }
  for (const std::string& complaint : cache::unknown_variables()) {
    checks.push_back({"setting", complaint, Status::kWarning, "correct its name, or unset it"});
  }
}

}  // namespace simmer::doctor
