#pragma once

#include <string>
#include <vector>

// One function and one file per subcommand. Each returns the exit status, and may throw an
// exception whose text is a sentence for the user.
namespace simmer::command {

/// Replaces this process with `command`, under Simmer. Returns only if that fails.
int run(std::vector<std::string> command);

/// Prints each tuned case of the caches that the environment names.
int cache_list(bool as_json);

}  // namespace simmer::command
