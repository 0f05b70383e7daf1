#include "tools/cli/subcommand.h"

int main(int argc, char** argv) {
  return simmer::cli::run_program({argv, static_cast<std::size_t>(argc)});
}
