#pragma once

#include <filesystem>

#include "runtime/options.h"
#include "tools/commands/doctor/checks.h"
#include "tuner/device/processor.h"

/// The parts of `simmer doctor` that need torch.
namespace simmer::doctor {

/// The oldest compute capability that Simmer supports.
inline constexpr int kAmpere = 80;

void check_versions(Checks& checks);
void check_gpus(Checks& checks, const runtime::Options& options);
void check_settings(Checks& checks, const runtime::Options& options);

/// How much of what jobs would load can serve them.
void check_cached_records(Checks& checks, const runtime::Options& options);
void check_bundle(Checks& checks, const runtime::Options& options,
                  const std::filesystem::path& bundle, double least_percent);

/// Must come before any use of CUDA. Throws if the gate does not open.
void watch_driver();
/// After watch_driver(): whether the work of each library passes the gate.
void check_gate(Checks& checks, const tuner::Processor& processor);
/// Prints a line with kRunning before each candidate. Throws if one has killed the device.
void check_kernels(Checks& checks, tuner::Processor& processor);

}  // namespace simmer::doctor
