#include "tools/cli/subcommand.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <exception>
#include <iostream>
#include <map>
#include <string_view>

#include "cache/environment.h"
#include "cache/text.h"

namespace simmer::cli {
namespace {

struct Entry {
  const char* summary;
  Subcommand::Define define;
  Subcommand::Traits traits;
};

/// Ordered by name, so that a group comes before its members.
std::map<std::string, Entry>& entries() {
  static std::map<std::string, Entry> all;
  return all;
}

CLI::App& add_to(CLI::App& program, const std::string& name, const char* summary) {
  const std::size_t space = name.find(' ');
  CLI::App* parent = &program;
  if (space != std::string::npos) {
    const std::string group = name.substr(0, space);
    const auto found =
        program.get_subcommands([&](CLI::App* app) { return app->get_name() == group; });
    parent = found.empty() ? program.add_subcommand(group) : found.front();
  }
  return *parent->add_subcommand(name.substr(space + 1), summary);
}

/// A shell leaves the `~` of `--option=~/file` alone, and a job file that of any argument.
std::string with_home(const std::string& argument) {
  const std::size_t value = argument.starts_with("--") ? argument.find('=') + 1 : 0;
  return argument.substr(0, value) + cache::with_home(argument.substr(value));
}

int dispatch(std::span<char*> arguments) {
  // What follows "--" belongs to the job. CLI11 would take "[a,b]" there for a list.
  const auto separator = std::ranges::find(arguments, std::string_view("--"));
  const CommandLine line{
      {arguments.begin() + 1, separator},
      {separator == arguments.end() ? separator : separator + 1, arguments.end()}};

  CLI::App program("Simmer makes an unmodified PyTorch job faster while it runs.", "simmer");
  program.set_version_flag("--version", "simmer " SIMMER_VERSION);
  program.require_subcommand(0, 1);
  std::vector<std::pair<const CLI::App*, Action>> actions;
  for (const auto& [name, entry] : entries()) {
    CLI::App& command = add_to(program, name, entry.summary);
    if (entry.define != nullptr && (line.job.empty() || entry.traits.takes_job)) {
      actions.emplace_back(&command, entry.define(command));
    }
  }

  std::vector<std::string> reversed(line.own.rbegin(), line.own.rend());  // as CLI11 takes them
  std::ranges::transform(reversed, reversed.begin(), with_home);
  try {
    program.parse(reversed);
  } catch (const CLI::ParseError& error) {
    return program.exit(error) == 0 ? 0 : kUsageError;
  }
  for (const auto& [command, action] : actions) {
    if (command->parsed()) {
      return action(line);
    }
  }
  std::cerr << program.help();
  return kUsageError;
}

}  // namespace

Subcommand::Subcommand(const char* name, const char* summary, Define define,
                       Traits traits) noexcept {
  entries().emplace(name, Entry{summary, define, traits});
}

void complain(const std::string& text) { std::cerr << "simmer: " + cache::printable(text) + '\n'; }

int run_program(std::span<char*> arguments) {
  try {
    return dispatch(arguments);
  } catch (const std::exception& error) {
    const std::string message = error.what();
    // torch's errors go on with a backtrace.
    complain(message.substr(0, message.find("\nException raised from")));
    return 1;
  }
}

}  // namespace simmer::cli
