#include <CLI/CLI.hpp>
#include <algorithm>
#include <exception>
#include <iostream>
#include <span>
#include <string_view>

#include "commands.h"

namespace simmer::command {
namespace {

constexpr int kUsageError = 2;

int dispatch(std::span<char*> arguments) {
  // What follows "--" belongs to the job. CLI11 would take "[a,b]" there for a list.
  const auto separator = std::ranges::find(arguments, std::string_view("--"));
  const std::vector<std::string> job(separator == arguments.end() ? separator : separator + 1,
                                     arguments.end());

  CLI::App app("Simmer makes an unmodified PyTorch job faster while it runs.", "simmer");
  app.set_version_flag("--version", "simmer " SIMMER_VERSION);
  app.require_subcommand(0, 1);

  CLI::App* run_command = app.add_subcommand("run", "Run a job under Simmer: simmer run -- CMD...");
  run_command->prefix_command();
  run_command->footer(
      "CMD is a Python program, torchrun, a LibTorch binary, or starts one of them.");

  CLI::App* cache_command = app.add_subcommand("cache", "Inspect the tuning results");
  cache_command->require_subcommand(0, 1);
  CLI::App* list_command = cache_command->add_subcommand("list", "List the tuned cases");
  bool as_json = false;
  list_command->add_flag("--json", as_json, "Print an array with one object per case");

  try {
    app.parse(static_cast<int>(separator - arguments.begin()), arguments.data());
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }

  if (run_command->parsed()) {
    if (job.empty() || !run_command->remaining().empty()) {
      std::cerr << "simmer: run needs a command after '--', as in: simmer run -- python train.py\n";
      return kUsageError;
    }
    return run(job);
  }
  if (list_command->parsed() && job.empty()) {
    return cache_list(as_json);
  }
  std::cerr << app.help();
  return kUsageError;
}

}  // namespace
}  // namespace simmer::command

int main(int argc, char** argv) {
  try {
    return simmer::command::dispatch({argv, static_cast<std::size_t>(argc)});
  } catch (const std::exception& error) {
    std::cerr << "simmer: " << error.what() << '\n';
    return 1;
  }
}
