#pragma once

#include <c10/core/Device.h>

#include <string>

#include "tools/cli/python.h"

/// What the helper program's subcommands share.
namespace simmer::helper {

int gpu_count();

/// For the value of a `--device` option. An empty one means the GPU where there is one, unless
/// SIMMER_DEVICES names only the CPU.
c10::DeviceType device_type(const std::string& option);

/// The device of a process with this rank on its machine. Throws if there is no such device.
c10::Device device_of(const std::string& option, int local_rank);

/// Applies SIMMER_LOG.
void follow_log_setting();

/// Shares compiled kernels with the jobs that use the writable cache.
void keep_kernels();

/// Those of SIMMER_PLUGINS that are libraries.
void load_plugins();

/// Whether only a Python can run the op or family with all its implementations: it is one of the
/// catalogue's, or SIMMER_PLUGINS names a Python file.
bool needs_python(const std::string& name);

cli::Python python(std::string module, std::vector<std::string> arguments);

}  // namespace simmer::helper
