#include <ATen/detail/CUDAHooksInterface.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <oneapi/tbb/version.h>

#include "kernels/cuda/compiler.h"
#include "runtime/fusion/fusion.h"
#include "tools/commands/doctor/in_helper/checks.h"
#include "tuner/history/record_status.h"

namespace simmer::doctor {
namespace {

namespace fs = std::filesystem;

bool torch_has_cuda() { return at::detail::getCUDAHooks().hasCUDART(); }

std::string torch_folder() {
  Dl_info library{};
  dladdr(dlsym(RTLD_DEFAULT, "aoti_torch_abi_version"), &library);
  return library.dli_fname == nullptr
             ? "an unknown folder"
             : fs::weakly_canonical(library.dli_fname).parent_path().parent_path().string();
}

/// NVIDIA's libraries give major * 10000 + minor * 100 + patch.
std::string dotted(std::int64_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::string cuda_libraries() {
  const at::CUDAHooksInterface& cuda = at::detail::getCUDAHooks();
  const std::int64_t runtime = cuda.versionCUDART();
  std::string text = fmt::format("CUDA {}.{}, {}", runtime / 1000, runtime / 10 % 100,
                                 kernels::compiler_version());
  // By name, since a build for a CPU-only torch has no header for it.
  if (void* const version = dlsym(RTLD_DEFAULT, "cublasLtGetVersion")) {
    text += ", cuBLASLt " + dotted(reinterpret_cast<std::size_t (*)()>(version)());
  }
  if (cuda.compiledWithCuDNN()) {
    text += ", cuDNN " + dotted(cuda.versionRuntimeCuDNN());
  }
  return text;
}

Check without_gpu(const cache::Gpu& cpu) {
  const bool has_driver = fs::exists("/proc/driver/nvidia/version");
  if (has_driver && !torch_has_cuda()) {
    return {"gpu", "the machine has NVIDIA's driver, but this torch is CPU-only", Status::kWarning,
            "install a torch for CUDA, and build Simmer again"};
  }
  if (runtime::machine_has_gpu()) {
    const bool is_cuda_12 = at::detail::getCUDAHooks().versionCUDART() < 13000;
    return {"gpu", "the machine has NVIDIA's driver, but torch finds no GPU", Status::kProblem,
            fmt::format("this torch needs driver {} or later; check `nvidia-smi` and "
                        "CUDA_VISIBLE_DEVICES",
                        is_cuda_12 ? 525 : 580)};
  }
  if (has_driver) {
    return {"gpu", "the machine has NVIDIA's driver, but its GPUs are hidden", Status::kWarning,
            "check CUDA_VISIBLE_DEVICES, and the devices that the container is given"};
  }
  return {"gpu", fmt::format("none; the CPU is {}, with {} thread{}", cpu.name, cpu.processors,
                             cpu.processors == 1 ? "" : "s")};
}

}  // namespace

void check_versions(Checks& checks) {
  checks.push_back({"torch", tuner::torch_version() + " in " + torch_folder()});
  checks.push_back({"libraries", (torch_has_cuda() ? cuda_libraries() + ", " : "") + "oneTBB " +
                                     TBB_runtime_version()});
}

void check_gpus(Checks& checks, const runtime::Options& options) {
  // First, since the gate must be there before CUDA is used.
  const std::string obstacle = runtime::machine_has_gpu() ? fusion::try_gate(options.tuner) : "";
  std::vector<cache::Gpu> gpus = tuner::local_gpus();
  if (gpus.size() == 1) {
    checks.push_back(without_gpu(gpus.back()));
  }
  gpus.pop_back();
  for (const cache::Gpu& gpu : gpus) {
    Check check{"gpu", fmt::format("{}, compute capability {}.{}, {} multiprocessors", gpu.name,
                                   gpu.capability / 10, gpu.capability % 10, gpu.processors)};
    if (gpu.capability < kAmpere) {
      check.status = Status::kProblem;
      check.remedy = "Simmer supports 8.0 and later; run jobs on this GPU with SIMMER_MODE=off";
    }
    checks.push_back(std::move(check));
  }
  if (!gpus.empty()) {
    checks.push_back(obstacle.empty()
                         ? Check{"fusion", "Simmer sees the driver's calls, so it can fuse ops"}
                         : Check{"fusion", "ops go one by one: " + obstacle, Status::kWarning,
                                 "jobs run correctly, but gain less until that cause is gone"});
  }
}

}  // namespace simmer::doctor
