#pragma once

#include <filesystem>

#include "runtime/options.h"
#include "tools/commands/doctor/checks.h"

/// The parts of `simmer doctor` that need torch.
namespace simmer::doctor {

void check_versions(Checks& checks);
void check_gpus(Checks& checks, const runtime::Options& options);
void check_settings(Checks& checks, const runtime::Options& options);

/// How much of what jobs would load can serve them.
void check_cached_records(Checks& checks, const runtime::Options& options);
void check_bundle(Checks& checks, const runtime::Options& options,
                  const std::filesystem::path& bundle, double least_percent);

}  // namespace simmer::doctor
