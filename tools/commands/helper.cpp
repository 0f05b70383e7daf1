// The helper program, which links torch.

#include "tools/commands/helper.h"

#include <ATen/detail/CUDAHooksInterface.h>

#include <cstdlib>
#include <stdexcept>

#include "cache/store.h"
#include "runtime/kernel_folder.h"
#include "runtime/options.h"
#include "tools/cli/subcommand.h"

namespace simmer::helper {

int gpu_count() { return at::detail::getCUDAHooks().deviceCount(); }

c10::DeviceType device_type(const std::string& option) {
  if (!option.empty()) {
    return option == "cuda" ? c10::kCUDA : c10::kCPU;
  }
  const bool has_gpu = gpu_count() > 0;
  const runtime::Options job = runtime::read_options(std::getenv, Registry::built_in(), has_gpu);
  for (const std::string& complaint : job.complaints) {
    if (complaint.starts_with("SIMMER_DEVICES=")) {
      log::warn(complaint);
    }
  }
  return job.serve_cuda && (has_gpu || !job.serve_cpu) ? c10::kCUDA : c10::kCPU;
}

c10::Device device_of(const std::string& option, int local_rank) {
  if (device_type(option) == c10::kCPU) {
    return c10::kCPU;
  }
  const int count = gpu_count();
  if (count == 0) {
    throw std::runtime_error("there is no GPU; --device cpu selects the CPU's implementations");
  }
  // A launcher may show each rank its own GPU alone.
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(local_rank % count)};
}

void follow_log_setting() {
  log::set_level(runtime::read_options(std::getenv, Registry::built_in(), false).log_level);
}

void keep_kernels() {
  kernels::KernelStore::in_use() =
      runtime::kernel_store_in(cache::locations_from_environment().writable, true);
}

}  // namespace simmer::helper

int main(int argc, char** argv) {
  return simmer::cli::run_program({argv, static_cast<std::size_t>(argc)});
}
