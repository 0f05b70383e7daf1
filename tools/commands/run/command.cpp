#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <stdexcept>

#include "cache/environment.h"
#include "tools/cli/process.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/installation.h"
#include "tools/commands/run/settings.h"

namespace simmer::command {
namespace {

namespace fs = std::filesystem;

/// The user's own entries keep their precedence: a sanitizer's runtime, for one, must come first.
void append_to_list(const char* name, const std::string& entry) {
  const std::string list = cli::variable(name);
  if ((":" + list + ":").find(":" + entry + ":") == std::string::npos) {
    ::setenv(name, (list.empty() ? entry : list + ":" + entry).c_str(), /*replace=*/1);
  }
}

/// For LibTorch programs, which hold torch from their start.
void preload_shim(const fs::path& folder) {
  if (folder.string().find(' ') == std::string::npos) {
    append_to_list("LD_PRELOAD", folder / kShim);
    return;
  }
  // LD_PRELOAD splits at spaces and has no escape; LD_LIBRARY_PATH does not split there.
  append_to_list("LD_LIBRARY_PATH", folder);
  append_to_list("LD_PRELOAD", kShim);
}

/// For Python programs, where `import torch` calls the entry point in this folder.
void enable_autoload(const fs::path& folder) {
  append_to_list("PYTHONPATH", folder / "simmer" / "python");
  ::setenv("SIMMER_AUTOLOAD", "1", /*replace=*/1);

  const char* torch_setting = std::getenv("TORCH_DEVICE_BACKEND_AUTOLOAD");
  if (torch_setting != nullptr && std::strcmp(torch_setting, "1") != 0 && !cache::is_quiet()) {
    cli::complain(
        "TORCH_DEVICE_BACKEND_AUTOLOAD keeps Python from starting Simmer; "
        "unset it, or add `import simmer` to the job");
  }
}

cli::Action define_run(CLI::App& command) {
  command.prefix_command();
  add_setting_flags(command);
  command.footer("CMD is a Python program, torchrun, a LibTorch binary, or starts one of them.");
  return [&command](const cli::CommandLine& line) {
    const std::vector<std::string> strays = command.remaining();
    if (!strays.empty() && strays.front().starts_with('-')) {
      cli::complain("run has no option " + strays.front() + "; `simmer run --help` lists them");
      return cli::kUsageError;
    }
    if (line.job.empty() || !strays.empty()) {
      cli::complain("run needs a command after '--', as in: simmer run -- python train.py");
      return cli::kUsageError;
    }
    const fs::path folder = library_folder();
    if (folder.string().find_first_of(":;") != std::string::npos) {
      throw std::runtime_error("the loader cannot use " + folder.string() +
                               "; move Simmer to a path without ':' or ';'");
    }
    anchor_paths();
    preload_shim(folder);
    enable_autoload(folder);
    // Somebody is watching, and wants to know whether it helped.
    if (cache::unquoted(std::getenv("SIMMER_LOG")).empty() && ::isatty(STDERR_FILENO) != 0) {
      ::setenv("SIMMER_LOG", "info", /*replace=*/1);
    }
    return cli::become(line.job);
  };
}

const cli::Subcommand kRun("run", "Run a job under Simmer: simmer run [OPTIONS] -- CMD...",
                           define_run, {.takes_job = true});

}  // namespace
}  // namespace simmer::command
