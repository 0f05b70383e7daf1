#include "tools/measure/bench.h"

#include <CLI/CLI.hpp>
#include <memory>

#include "tools/cli/subcommand.h"

namespace simmer::helper {
namespace {

cli::Action define(CLI::App& command) {
  const auto options = std::make_shared<measure::BenchOptions>();
  command.add_option("OP", options->op, "Only this op or family");
  command.add_option("--device", options->device, "Default: the GPU, where there is one")
      ->check(CLI::IsMember({"cuda", "cpu"}));
  command.add_option("--cases", options->cases, "Lines 'OP CASE', in place of the built-in ones")
      ->check(CLI::ExistingFile);
  CLI::Option* const json = command.add_flag("--json", options->json, "Print one JSON document");
  command.add_flag("--all", options->all_candidates, "Show every candidate, not only the best")
      ->excludes(json);
  command.add_flag("--list", options->list, "Only check and print the cases; needs no GPU")
      ->excludes(json);
  command.add_flag("--compiled", options->compiled,
                   "Also time torch.compile; seconds for each case");
  command.add_flag("!--no-validate", options->validate, "Only time");
  command.add_option("--ms", options->case_ms, "Time for the laps of one case")
      ->check(CLI::Range(0, 60000))
      ->capture_default_str();
  command.add_option("--timings", options->timings, "Write every timing here, for the cost model");
  command.add_option("--carry", options->carried,
                     "Also time this many winners of earlier cases in the same class");
  return [options](const cli::CommandLine& /*line*/) { return measure::bench(*options); };
}

const cli::Subcommand kBench("bench", "Time stock and Simmer's implementations on single ops",
                             define);

}  // namespace
}  // namespace simmer::helper
