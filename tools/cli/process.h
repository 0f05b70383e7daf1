#pragma once

#include <string>
#include <vector>

namespace simmer::command {

struct Captured {
  /// Empty if the program ended with status 0; else a clause such as "it ended with status 1".
  std::string failure;
  std::string output;
  std::string errors;
};

/// Runs a program from PATH to its end, or for five minutes. Each of `variables` is NAME=value, and
/// replaces the one in this process's environment.
Captured capture(std::vector<std::string> words, std::vector<std::string> variables = {});

}  // namespace simmer::command
