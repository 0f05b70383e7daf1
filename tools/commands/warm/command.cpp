#include "tools/warm/warm.h"

#include <CLI/CLI.hpp>
#include <memory>

#include "tools/cli/subcommand.h"
#include "tools/helper/environment.h"

namespace simmer::helper {
namespace {

cli::Action define(CLI::App& command) {
  const auto options = std::make_shared<warm::Options>();
  command
      .add_option("BUNDLE", options->sources,
                  "Bundles or cache folders; default: the caches in use")
      ->check(CLI::ExistingPath);
  CLI::Option* const device =
      command.add_option("--device", options->device, "Default: the GPU, where there is one")
          ->check(CLI::IsMember({"cuda", "cpu"}));
  command.add_option("--timeout", options->timeout_s, "Seconds after which a case counts as hung")
      ->check(CLI::Range(1, 86400))
      ->capture_default_str();
  const CLI::Option* const compile_only =
      command.add_flag("--compile-only")
          ->description("Only compile the kernels that the records name; needs no GPU")
          ->excludes(device);
  const CLI::Option* const child = command.add_flag("--child")->group("");
  return [=](const cli::CommandLine& /*line*/) {
    follow_log_setting();
    if (compile_only->count() > 0) {
      return warm::compile_only(*options);
    }
    options->device = c10::DeviceTypeName(device_type(options->device), /*lower_case=*/true);
    return child->count() > 0 ? warm::work(*options) : warm::supervise(*options);
  };
}

const cli::Subcommand kWarm("warm", "Tune recorded cases at full speed, without their job", define);

}  // namespace
}  // namespace simmer::helper
