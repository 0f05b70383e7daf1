// Prints its checks as JSON, for tools/commands/doctor/command.cpp.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "tools/cli/subcommand.h"
#include "tools/commands/doctor/in_helper/checks.h"
#include "tools/commands/helper.h"
#include "tuner/device/quiet_thread.h"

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

/// One of each kind that jobs would be served on.
std::vector<std::unique_ptr<tuner::Processor>> processors_to_check() {
  std::vector<std::unique_ptr<tuner::Processor>> processors;
  if (helper::device_type("") == c10::kCPU) {
    processors.push_back(tuner::make_cpu());
    return processors;
  }
  for (int index = 0; index < helper::gpu_count(); ++index) {
    auto gpu = tuner::make_gpu({c10::kCUDA, static_cast<c10::DeviceIndex>(index)});
    if (gpu->identity().capability >= kAmpere &&
        std::ranges::count(processors, gpu->identity(), &tuner::Processor::identity) == 0) {
      processors.push_back(std::move(gpu));
    }
  }
  return processors;
}

cli::Action define_exercise(CLI::App& command) {
  const CLI::Option* const gate = command.add_flag("--gate");
  return [=](const cli::CommandLine& /*line*/) {
    if (gate->count() > 0) {
      watch_driver();
    }
    const tuner::QuietThread quiet;
    Checks checks;
    for (const auto& processor : processors_to_check()) {
      processor->with_device([&] {
        if (gate->count() > 0 && processor->device().is_cuda()) {
          check_gate(checks, *processor);
        }
        check_kernels(checks, *processor);
      });
      processor->rest();
    }
    std::cout << json_of(checks) << '\n';
    return 0;
  };
}

const cli::Subcommand kExercise("exercise", "The doctor's checks that run kernels",
                                define_exercise);
const cli::Subcommand kDoctor("doctor", "The checks that need torch", define);

}  // namespace
}  // namespace simmer::doctor
