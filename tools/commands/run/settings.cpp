#include "tools/commands/run/settings.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "cache/environment.h"
#include "cache/text.h"

namespace simmer::command {
namespace {

/// "cache-dir" for SIMMER_CACHE_DIR.
std::string flag_of(const cache::OptionSpec& spec) {
  const std::string_view name = spec.name;
  std::string flag(name.substr(name.find('_') + 1));
  std::ranges::transform(flag, flag.begin(), [](unsigned char letter) {
    return letter == '_' ? '-' : static_cast<char>(std::tolower(letter));
  });
  return flag;
}

/// A variable may be stale, and so costs only a warning, but a flag has just been typed.
void check_choices(CLI::Option& flag, const cache::OptionSpec& spec) {
  const std::vector<const char*> choices(spec.choices.begin(),
                                         std::ranges::find(spec.choices, nullptr));
  flag.type_name(fmt::format("{}", fmt::join(choices, "|")));
  flag.check([&spec, choices](const std::string& typed) {
    const auto is_meant = [&](const char* choice) {
      return cache::selects(spec.option, typed.c_str(), choice);
    };
    return std::ranges::any_of(choices, is_meant)
               ? std::string()
               : fmt::format("'{}' is not valid; expected one of {}", cache::printable(typed),
                             fmt::join(choices, ", "));
  });
}

void add_flag(CLI::App& command, const cache::OptionSpec& spec) {
  const auto set = [&spec](const std::string& value) {
    ::setenv(spec.name, value.c_str(), /*replace=*/1);
  };
  CLI::Option& flag = *command.add_option_function<std::string>(
      "--" + flag_of(spec), set, fmt::format("{} [{}]", spec.help, spec.name));
  flag.multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  if (spec.choices[0] != nullptr) {
    check_choices(flag, spec);
  } else if (spec.value != cache::Value::kText) {
    flag.type_name(spec.value == cache::Value::kPath ? "PATH" : "PATH:...");
  }
  if (spec.is_switch()) {
    flag.expected(0, 1)->default_str(spec.on);
    command.add_flag_callback("--no-" + flag_of(spec), [set, &spec] { set(spec.off); })
        ->excludes(&flag);
  }
}

/// Variables and `~` stay as they were typed, since each rank may expand them differently.
std::string path_from(const std::string& typed, const std::filesystem::path& here) {
  const std::string expanded = cache::typed_path(typed.c_str());
  return expanded.empty() || expanded.find_first_of("/$~") == 0
             ? typed
             : (here / cache::unquoted(typed.c_str())).string();
}

std::string list_from(const std::string& typed, const std::filesystem::path& here) {
  std::vector<std::string> entries;
  // Expanded first, since a variable may stand for several entries.
  for (const std::filesystem::path& entry : cache::typed_paths(typed.c_str())) {
    entries.push_back(path_from(entry, here));
  }
  return fmt::format("{}", fmt::join(entries, ":"));
}

}  // namespace

void add_setting_flags(CLI::App& command) {
  for (const cache::OptionSpec& spec : cache::kOptions) {
    if (spec.option != cache::Option::kPython) {
      add_flag(command, spec);
    }
  }
}

void anchor_paths() {
  std::error_code gone;
  const std::filesystem::path here = std::filesystem::current_path(gone);
  // The job must read the folder's name back as it is.
  if (gone || cache::typed_path(here.c_str()) != here) {
    return;
  }
  for (const cache::OptionSpec& spec : cache::kOptions) {
    const std::string typed(cache::unquoted(cache::value_of(spec.option)));
    if (typed.empty()) {
      continue;
    }
    if (spec.value == cache::Value::kPath) {
      ::setenv(spec.name, path_from(typed, here).c_str(), /*replace=*/1);
    } else if (spec.value == cache::Value::kPaths && here.string().find(':') == std::string::npos) {
      ::setenv(spec.name, list_from(typed, here).c_str(), /*replace=*/1);
    }
  }
}

}  // namespace simmer::command
