#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace simmer::cli {

inline constexpr int kUsageError = 2;

struct CommandLine {
  std::vector<std::string> own;  // without the program's name, up to any "--"
  std::vector<std::string> job;  // what follows it
};

/// Returns the exit status. May throw an exception whose text is a sentence for the user.
using Action = std::function<int(const CommandLine&)>;

/// At namespace scope, adds a subcommand to the program.
struct Subcommand {
  /// Declares the options, and returns what runs once they are parsed.
  using Define = Action (*)(CLI::App&);
  struct Traits {
    bool takes_job = false;
  };

  /// `name` may have two words, as in "cache list". A null `define` makes a mere group.
  Subcommand(const char* name, const char* summary, Define define) noexcept
      : Subcommand(name, summary, define, Traits{}) {}
  Subcommand(const char* name, const char* summary, Define define, Traits traits) noexcept;
};

/// Prints one line to stderr, whatever characters the text holds.
void complain(const std::string& text);

/// The whole of main(): parses, runs the chosen subcommand, and reports its error.
int run_program(std::span<char*> arguments);

}  // namespace simmer::cli
