#include "tools/command/launch.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstring>
#include <iostream>
#include <stdexcept>

#include "tools/command/installation.h"

namespace simmer::command {
namespace {

namespace fs = std::filesystem;

constexpr int kNotExecutable = 126;
constexpr int kNotFound = 127;

}  // namespace

fs::path library_folder() {
  fs::path folder = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib";
  if (!fs::exists(folder / kShim)) {
    throw std::runtime_error((folder / kShim).string() +
                             " is missing; keep Simmer's bin and lib folders side by side");
  }
  return folder;
}

fs::path helper_program() {
  fs::path helper = library_folder() / "simmer" / "helper";
  if (const auto obstacle = obstacle_to(helper)) {
    throw std::runtime_error(obstacle->fact + "; " + obstacle->remedy);
  }
  return helper;
}

int become(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) {
    arguments.push_back(argument.data());
  }
  arguments.push_back(nullptr);
  ::execvp(command.front().c_str(), arguments.data());

  const int error = errno;
  std::cerr << "simmer: cannot run '" << command.front()
            << "': " << (error == ENOENT ? "command not found" : std::strerror(error)) << '\n';
  return error == ENOENT ? kNotFound : kNotExecutable;
}

cli::Action in_helper(CLI::App& command) {
  command.prefix_command();
  command.set_help_flag();
  return [](const cli::CommandLine& line) {
    std::vector<std::string> words{helper_program()};
    words.insert(words.end(), line.own.begin(), line.own.end());
    return become(std::move(words));
  };
}

}  // namespace simmer::command
