#include <c10/util/StringUtil.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "cache/store.h"
#include "cache/wording.h"
#include "tools/doctor/in_helper/checks.h"

namespace simmer::doctor {
namespace {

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
    return variable("XDG_CACHE_HOME").starts_with('/') ? "default, from XDG_CACHE_HOME"
                                                       : "default, from HOME";
  }
  return "default";
}

void check_for_misspellings(Checks& checks, const std::vector<Setting>& settings) {
  // Those of `simmer run`, of the build and of the tests.
  constexpr std::array<std::string_view, 4> kNoSettings{"SIMMER_AUTOLOAD", "SIMMER_PYTHON",
                                                        "SIMMER_BUILD_DIR", "SIMMER_TEST_"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    if (name.starts_with("SIMMER_") && std::ranges::count(settings, name, &Setting::first) == 0 &&
        std::ranges::none_of(kNoSettings, [&](auto known) { return name.starts_with(known); })) {
      checks.push_back({"setting", name + " is set, but is no setting of Simmer's",
                        Status::kWarning, "compare its spelling with those above"});
    }
  }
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
  check_for_misspellings(checks, settings);
}

}  // namespace simmer::doctor
