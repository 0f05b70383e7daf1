#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

/// Running other programs. A command's first word is looked up on PATH.
namespace simmer::cli {

std::filesystem::path own_program();

/// The value of an environment variable; empty if it is not set.
std::string variable(const char* name);

/// A descriptor of ours, and the number under which a child gets it.
struct Handover {
  int ours;
  int theirs;
};

struct SpawnOptions {
  std::vector<Handover> handovers;
  /// Each is NAME=value, and replaces the one in this process's environment.
  std::vector<std::string> variables;
  std::vector<int> blocked_signals;
};

/// Throws std::system_error.
pid_t spawn(std::vector<std::string> command, SpawnOptions options);

/// The status as waitpid() gives it.
int wait_for(pid_t process);

struct Captured {
  /// Empty if the program ended with status 0; else a clause such as "it ended with status 1".
  std::string failure;
  std::string output;
  std::string errors;

  /// Why it failed, in its own last line if it wrote one.
  std::string reason() const;
};

/// Runs a command without input to its end, or for five minutes.
Captured capture(std::vector<std::string> command, std::vector<std::string> variables = {});

/// Replaces this process with `command`. Returns only if that fails, with a shell's exit status.
int become(std::vector<std::string> command, std::vector<std::string> variables = {});

}  // namespace simmer::cli
