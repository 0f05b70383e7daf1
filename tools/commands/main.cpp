// The `simmer` program.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "cache/environment.h"
#include "tools/cli/process.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/forwarded.h"
#include "tools/commands/installation.h"

namespace simmer::command {
namespace {

/// For a command in a script under `simmer run`. The helper has Simmer linked in, and torch would
/// abort it if the loader added the core.
void stop_preloading_shim() {
  std::string preloaded = cli::variable("LD_PRELOAD");
  if (preloaded.find(kShim) == std::string::npos) {
    return;
  }
  std::ranges::replace(preloaded, ':', ' ');
  std::istringstream libraries(preloaded);
  std::string others;
  for (std::string library; libraries >> library;) {
    if (std::filesystem::path(library).filename() != kShim) {
      others.append(others.empty() ? "" : ":").append(library);
    }
  }
  ::setenv("LD_PRELOAD", others.c_str(), /*replace=*/1);
}

cli::Action forward_to_helper(CLI::App& command) {
  command.prefix_command();
  command.set_help_flag();
  return [](const cli::CommandLine& line) {
    try {
      const Core core = find_core(cache::typed_path(std::getenv("SIMMER_PYTHON")));
      std::vector<std::string> words{core.program("helper")};
      words.insert(words.end(), line.own.begin(), line.own.end());
      return cli::become(std::move(words), core.variables);
    } catch (const Obstacle& obstacle) {
      throw std::runtime_error(obstacle.what() + ("; " + obstacle.remedy()));
    }
  };
}

}  // namespace
}  // namespace simmer::command

int main(int argc, char** argv) {
  simmer::command::stop_preloading_shim();
  for (const auto& [name, summary] : simmer::command::kForwarded) {
    const simmer::cli::Subcommand added(name.c_str(), summary, simmer::command::forward_to_helper);
  }
  // The doctor reports on the settings, and the others start a job, which warns by itself.
  const std::string_view name = argc > 1 ? argv[1] : "";
  if (name != "doctor" && name != "run" && name != "try" && name != "profile" &&
      !simmer::cache::is_quiet()) {
    for (const std::string& complaint : simmer::cache::unknown_variables()) {
      simmer::cli::complain(complaint);
    }
  }
  return simmer::cli::run_program({argv, static_cast<std::size_t>(argc)});
}
