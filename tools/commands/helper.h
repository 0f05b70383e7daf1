#pragma once

#include <c10/core/Device.h>

#include <string>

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

}  // namespace simmer::helper
