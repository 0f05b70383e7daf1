#pragma once

#include "tools/cli/subcommand.h"

/// The settings on their way from `simmer run` to its job.
namespace simmer::command {

/// One for each setting that jobs read, which sets its variable as it is parsed.
void add_setting_flags(CLI::App& command);

/// Makes the variables' relative paths absolute, since the job's processes may start elsewhere.
void anchor_paths();

}  // namespace simmer::command
