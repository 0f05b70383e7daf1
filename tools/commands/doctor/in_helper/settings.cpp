#include <c10/util/StringUtil.h>

#include <algorithm>
#include <optional>

#include "cache/environment.h"
#include "cache/store.h"
#include "cache/text.h"
#include "tools/cli/process.h"
#include "tools/commands/doctor/in_helper/checks.h"

namespace simmer::doctor {
namespace {

using cli::variable;

/// Without a GPU the default also serves CUDA, should there be one after all; that is not shown.
const char* devices_of(const runtime::Options& options) {
  if (!options.serve_cpu) {
    return "cuda";
  }
  return options.serve_cuda && !variable("SIMMER_DEVICES").empty() ? "cuda,cpu" : "cpu";
}

/// Nothing for an option that jobs do not read.
std::optional<std::string> value_in_effect(const cache::OptionSpec& spec,
                                           const runtime::Options& options,
                                           const cache::Locations& cache) {
  using enum cache::Option;
  const auto word = [&](auto choice) { return spec.choices.at(static_cast<std::size_t>(choice)); };
  std::vector<std::string> items;
  switch (spec.option) {
    case kMode:
      return word(options.tuner.mode);
    case kNumerics:
      return word(options.tuner.exact);
    case kPredict:
      return word(options.tuner.predict);
    case kMeasure:
      return word(options.tuner.measure);
    case kBudget:
      return c10::str(options.tuner.budget_percent);
    case kDevices:
      return devices_of(options);
    case kCacheDir:
      return cache.writable.string();
    case kCachePath:
      items.assign(cache.read_only.begin(), cache.read_only.end());
      return c10::Join(":", items);
    case kCacheLimit:
      return cache::size_text(cache.limit_bytes);
    case kForce:
      std::ranges::transform(options.tuner.forced, std::back_inserter(items),
                             [](const auto& item) { return item.first + "=" + item.second; });
      return c10::Join(",", items);
    case kPlugins:
      return variable(spec.name);
    case kFuse:
      return word(options.fuse_models);
    case kLog:
      return word(options.log_level);
    case kStats:
      return options.stats_path;
    case kPython:
      break;
  }
  return std::nullopt;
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
  std::vector<std::string> complaints = options.complaints;
  complaints.push_back(cache.complaint);
  for (const cache::OptionSpec& spec : cache::kOptions) {
    const std::string name = spec.name;
    const std::optional<std::string> value = value_in_effect(spec, options, cache);
    if (!value) {
      continue;
    }
    const auto complaint = std::ranges::find_if(
        complaints, [prefix = name + "="](const auto& text) { return text.starts_with(prefix); });
    if (complaint == complaints.end()) {
      checks.push_back({"setting", c10::str(name, "=", *value, " (", origin_of(name), ")")});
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
