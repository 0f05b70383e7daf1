// The helper program, which links torch.

#include "tools/commands/helper.h"

#include <ATen/detail/CUDAHooksInterface.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "cache/environment.h"
#include "cache/store.h"
#include "runtime/bridge/entries.h"
#include "runtime/custom/plugins.h"
#include "runtime/kernel_folder.h"
#include "runtime/options.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/bench/measurement.h"

namespace simmer::helper {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> plugins() {
  return cache::typed_paths(cache::value_of(cache::Option::kPlugins));
}

/// As _catalogue.py finds them: a family is a folder, and an op a file in one.
bool is_in_catalogue(std::string_view name) {
  constexpr std::string_view kPrefix = "ops_";
  name.remove_prefix(name.starts_with(kPrefix) ? kPrefix.size() : 0);
  const fs::path here = cli::own_program().parent_path();
  // A wheel has this program inside the package.
  for (const fs::path& folder : {here / "python/simmer/ops", here / "../../../ops"}) {
    std::error_code error;
    for (const auto& family : fs::directory_iterator(folder, error)) {
      if (family.path().filename() == name ||
          fs::exists(family.path() / (std::string(name) + ".py"), error)) {
        return true;
      }
    }
  }
  return name == "catalogue";
}

}  // namespace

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

void load_plugins() {
  if (!plugins().empty()) {
    runtime::install_entries();
    runtime::load_plugins_from_environment();
  }
}

bool needs_python(const std::string& name) {
  const auto is_python = [](const fs::path& file) { return file.extension() == ".py"; };
  const auto is_named = [&](const Op* op) {
    return op->name() == name || measure::family_of(*op) == name;
  };
  return std::ranges::any_of(plugins(), is_python) ||
         (std::ranges::none_of(Registry::built_in().ops(), is_named) && is_in_catalogue(name));
}

cli::Python python(std::string module, std::vector<std::string> arguments) {
  return {cli::own_program().parent_path() / "python", std::move(module), std::move(arguments)};
}

}  // namespace simmer::helper

int main(int argc, char** argv) {
  return simmer::cli::run_program({argv, static_cast<std::size_t>(argc)});
}
