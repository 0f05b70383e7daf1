#include <string_view>

#include "cache/environment.h"
#include "tools/cli/subcommand.h"

int main(int argc, char** argv) {
  // The doctor reports on the settings, and the other two start a job, which warns by itself.
  const std::string_view name = argc > 1 ? argv[1] : "";
  if (name != "doctor" && name != "run" && name != "try" && !simmer::cache::is_quiet()) {
    for (const std::string& complaint : simmer::cache::unknown_variables()) {
      simmer::cli::complain(complaint);
    }
  }
  return simmer::cli::run_program({argv, static_cast<std::size_t>(argc)});
}
