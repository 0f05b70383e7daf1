#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/cli/subcommand.h"

namespace simmer::command {

inline constexpr const char* kShim = "libsimmer.so";

/// The lib folder beside this program's bin. Throws if Simmer's libraries are not there.
std::filesystem::path library_folder();

/// The program that holds the subcommands which need torch. Throws if it cannot run, as when
/// torch is missing or is another than Simmer was built for.
std::filesystem::path helper_program();

/// Replaces this process with `command`. Returns only if that fails, with a shell's exit status.
int become(std::vector<std::string> command);

/// Defines a subcommand that the helper program runs, options and help included.
cli::Action in_helper(CLI::App& command);

}  // namespace simmer::command
