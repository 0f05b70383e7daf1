// Prints its checks as JSON, for tools/commands/doctor/command.cpp.

#include <CLI/CLI.hpp>
#include <iostream>

#include "tools/cli/subcommand.h"
#include "tools/commands/doctor/in_helper/checks.h"

namespace simmer::doctor {
namespace {

cli::Action define(CLI::App& command) {
  const CLI::Option* const bundle = command.add_option("--bundle");
  const CLI::Option* const least_percent = command.add_option("--min-share");
  return [=](const cli::CommandLine& /*line*/) {
    const runtime::Options options =
        runtime::read_options(std::getenv, Registry::built_in(), runtime::machine_has_gpu());
    Checks checks;
    check_versions(checks);
    check_gpus(checks, options);
    check_settings(checks, options);
    check_cached_records(checks, options);
    if (bundle->count() > 0) {
      check_bundle(checks, options, bundle->results().front(), least_percent->as<double>());
    }
    std::cout << json_of(checks) << '\n';
    return 0;
  };
}

const cli::Subcommand kDoctor("doctor", "The checks that need torch", define);

}  // namespace
}  // namespace simmer::doctor
